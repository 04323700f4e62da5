"""What can be told of a serial port without opening it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

PSEUDO_TERMINALS = Path("/dev/pts")


def resolve(url: str) -> str:
    return url.partition("://")[2].partition("?")[0].lower() if "://" in url else os.path.realpath(url)


def is_unplugged(url: str) -> bool:
    return "://" not in url and not Path(url).exists()


def other_holder(device: Path) -> str | None:
    """A process that has the device open, lock or no lock. Linux shows those of the same user."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            files = _open_files(process)
            if process.name != str(os.getpid()) and device in files.values() and not _serves(process, device):
                return f"process {process.name} ({(process / 'comm').read_text(errors='replace').strip()})"
    return None


def _open_files(process: Path) -> dict[str, Path]:
    files = {}
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):
            files[descriptor.name] = Path(os.readlink(descriptor))
    return files


def _serves(process: Path, device: Path) -> bool:
    """Whether it is the far end of this pseudo-terminal. Those, like socat, hold the near end open too."""
    return device.parent == PSEUDO_TERMINALS and any(
        f"tty-index:\t{device.name}\n" in (process / "fdinfo" / descriptor).read_text()
        for descriptor, file in _open_files(process).items()
        if file.name == "ptmx"
    )
