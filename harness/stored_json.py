"""Reads a JSON file that hilt has written, perhaps in another version or on another machine."""

import json
from pathlib import Path
from typing import Any

from hilt.passes.base.errors import InputError

_LARGEST = 1 << 30


def read_document(place: Path, name: str, form: str, version: int) -> dict[str, Any]:
    """`place` is the file, or the folder that has it under `name`. `version` is the newest that is known."""
    path = place / name if place.is_dir() else place
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST:
            raise OSError(0, "there is no such file, of at most 1 GiB")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; name a folder with hilt's {name}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no whole JSON file ({error}); copy it again") from None
    if not isinstance(document, dict) or document.get("format") != form:
        raise InputError(f"{path} is not hilt's {name}")
    if document.get("version") not in range(1, version + 1):
        raise InputError(
            f"{path} has version {document.get('version')!r}, and this hilt knows {version}; upgrade it"
        )
    return document
