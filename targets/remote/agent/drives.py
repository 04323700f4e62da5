"""A board's mounted drive. hilt calls these directly for a board on its own machine."""

from __future__ import annotations

import os
from pathlib import Path

_MOST_TEXT = 1 << 20


def names(drive: str, folder: str) -> list[str]:
    path = Path(drive).expanduser() / folder
    return sorted(child.name for child in path.iterdir()) if path.is_dir() else []


def read(drive: str, file: str) -> bytes:
    path = Path(drive).expanduser() / file
    if path.stat().st_size > _MOST_TEXT:
        raise RuntimeError(f"{path} is over 1 MiB, so it is no configuration file. Restore it.")
    return path.read_bytes()


def write(drive: str, file: str, content: bytes) -> None:
    top = Path(drive).expanduser()
    target = top / file
    target.parent.mkdir(exist_ok=True)
    partial = target.with_name("hilt.tmp")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    # FAT keeps a file's size in its folder, and the board reboots with the drive still mounted.
    for changed in (target, target.parent, top):
        descriptor = os.open(changed, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
