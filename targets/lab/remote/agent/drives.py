"""A board's mounted drive. hilt calls these directly for a board on its own machine."""

from __future__ import annotations

import os
import re
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mounts")

_MOST_TEXT = 1 << 20
_FAT = (b"vfat", b"msdos", b"exfat")


def fat_mount(drive: str) -> str | None:
    """Its real path, if a FAT file system is mounted right there. Only Linux tells."""
    if not MOUNT_TABLE.exists():
        return None
    path = os.path.realpath(Path(drive).expanduser())
    rows = (line.split(b" ") for line in MOUNT_TABLE.read_bytes().split(b"\n") if line)
    kinds = [row[2] for row in rows if _unescaped(row[1]) == path]
    return path if kinds and kinds[-1] in _FAT else None


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field))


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
    # FAT keeps a file's size in its folder, and the drive may have to stay mounted through the reboot.
    for changed in (target, target.parent, top):
        descriptor = os.open(changed, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
