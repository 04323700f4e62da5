"""The `manifest.json` of a saved folder. docs/shipping.md has its keys."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hilt.passes.base.errors import InputError
from hilt.passes.base.own_files import is_regular, json_of_format
from hilt.passes.base.program import Port

from .. import strict_json

NAME = "manifest.json"
FORMAT = "hilt-save"
VERSION = 1

recognise = json_of_format(FORMAT)


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def port_record(port: Port, file: str) -> dict[str, Any]:
    grid = port.quantization
    return {
        "name": port.name,
        "position": port.position,
        "shape": port.shape,
        "dtype": port.device_dtype.name,
        "source_dtype": port.dtype.name,
        "scale": float(grid.scale) if grid else None,
        "zero_point": int(grid.zero_point) if grid else None,
        "file": file,
    }


def encoded(record: Mapping[str, Any], replaced: Mapping[str, str] | None = None) -> bytes:
    """`replaced` has the checksums of the last save's files, for as long as some may be left."""
    whole = {"format": FORMAT, "version": VERSION, **record, **({"replaced": replaced} if replaced else {})}
    return f"{strict_json.dumps(whole, indent=2)}\n".encode()


def unchanged_files(path: Path) -> dict[str, str]:
    """By name, the checksum of each file beside the manifest that is still as a save wrote it."""
    record = _read(path)
    listed = {*record["sha256"].items(), *record.get("replaced", {}).items()}
    names = {name for name, _ in listed}
    found = (each for each in path.parent.iterdir() if each.name in names and is_regular(each))
    return dict({(each.name, checksum(each.read_bytes())) for each in found} & listed)


def require_intact(path: Path) -> None:
    """The model and its vector must be the saved ones. One vector cannot show every damage, as to a scale."""
    record = _read(path)
    for name, saved in record["sha256"].items():
        if name == record.get("case_file"):  # which a user may add to
            continue
        file = path.parent / name
        if not file.is_file() or checksum(file.read_bytes()) != saved:
            raise InputError(
                f"{file} is not the file that was saved: its SHA-256 is not the one in {path.name}; "
                "copy the folder again, or save the model again"
            )


def _read(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record["version"] if record["format"] == FORMAT else None
        is_valid = version == VERSION and all(
            isinstance(value, str) and Path(name).name == name
            for name, value in (*record["sha256"].items(), *record.get("replaced", {}).items())
        )
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        version, is_valid = None, False
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path} has version {version}, and this hilt reads version {VERSION}; upgrade hilt")
    if not is_valid:
        raise InputError(
            f"{path} is damaged, or no manifest of hilt's; copy it again, or save the model to a new folder"
        )
    return record
