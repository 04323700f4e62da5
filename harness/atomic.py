"""Files that are whole or absent, whenever the writer is stopped."""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, whose folder must exist. Its permissions follow the umask, unlike tempfile's."""
    partial = path.with_name(f".hilt-{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
