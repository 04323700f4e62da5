"""A lab as plain values, for pytest-xdist to carry to its workers. The plugin loads this file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .entries import Entry
    from .file import Lab


def pack_lab(lab: Lab | None) -> dict[str, Any] | None:
    if lab is None:
        return None
    # With the values of its variables: a worker on another machine has another environment.
    devices = {name: entry.plain() for name, entry in lab.devices.items()}
    return {"path": str(lab.path), "devices": devices, "unusable": lab.unusable}


def unpack_lab(parcel: dict[str, Any] | None) -> Lab | None:
    if parcel is None:
        return None
    from .file import Lab

    devices = {name: unpack_entry(*plain) for name, plain in parcel["devices"].items()}
    return Lab(Path(parcel["path"]), devices, parcel["unusable"])


def unpack_entry(keys: dict[str, Any], variables: dict[str, str]) -> Entry:
    from .file import entry_type

    return entry_type(keys["platform"], keys["engine"]).of(keys, variables)
