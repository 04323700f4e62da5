"""Files that are whole or absent, whenever the writer is stopped."""

import os
import re
import uuid
from collections.abc import Iterable
from pathlib import Path

PARTIAL_NAME = re.compile(r"\.hilt-[0-9a-f]{32}\.part")
"""Of what a writer that is killed leaves beside the file."""


def write_atomically(path: Path, *parts: bytes | memoryview, durable: bool = True) -> None:
    """Replace `path`, whose folder must exist. Its permissions follow the umask, unlike tempfile's.

    Without `durable` this does not wait for the disk, so a power cut may damage the file.
    """
    write_parts_atomically(path, parts, durable=durable)


def write_parts_atomically(path: Path, parts: Iterable[bytes | memoryview], *, durable: bool = True) -> None:
    """The same, for parts that need not all be in memory at once."""
    partial = path.with_name(f".hilt-{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
