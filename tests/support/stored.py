"""What the first release wrote: a report with a bundle, a baseline, two lowerings and a validation."""

import zipfile
from pathlib import Path

_ARCHIVE = Path(__file__).with_name("stored_v1.zip")
"""Never make it anew."""


def unpack_stored(folder):
    """Gives report/, b.toml, lowered/ and float/ (both of conv.onnx), and validation/."""
    with zipfile.ZipFile(_ARCHIVE) as archive:
        archive.extractall(folder)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
