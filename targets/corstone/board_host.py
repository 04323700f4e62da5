"""The machine that a board is plugged into. Nothing else reaches the board's ports, drive or commands."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Protocol

import serial

from ..errors import DeviceError
from .ports import open_port

_GRACE_S = 1.0
_MOST_OUTPUT = 4096
_MOST_TEXT = 1 << 20


class Files(Protocol):
    """A drive. Paths start at its top, failures are OSErrors, and `str` names it in messages."""

    def names(self, folder: PurePosixPath) -> list[str]:
        """Sorted, and empty if there is no such folder."""

    def read(self, path: PurePosixPath) -> bytes: ...

    def write(self, path: PurePosixPath, content: bytes) -> None:
        """Whole or not at all, and on the card before it returns."""


class Host(Protocol):
    def open_port(self, url: str) -> serial.SerialBase:
        """Exclusively, or with a DeviceError."""

    def resolve(self, url: str) -> str:
        """The same for every name of one port."""

    def is_unplugged(self, url: str) -> bool:
        """True only if the port surely does not exist."""

    def files(self, drive: str) -> Files: ...

    def run(self, command: Sequence[str], files: Mapping[str, Path], timeout_s: float) -> str:
        """Its output, or a DeviceError. `{name}` in an argument stands for that one of `files`."""


class LocalFiles:
    def __init__(self, top: Path) -> None:
        self._top = top

    def __str__(self) -> str:
        return str(self._top)

    def names(self, folder: PurePosixPath) -> list[str]:
        path = self._top / folder
        return sorted(child.name for child in path.iterdir()) if path.is_dir() else []

    def read(self, path: PurePosixPath) -> bytes:
        if (self._top / path).stat().st_size > _MOST_TEXT:
            raise DeviceError(
                f"{self._top / path} is over 1 MiB, so it is no configuration file. Restore it."
            )
        return (self._top / path).read_bytes()

    def write(self, path: PurePosixPath, content: bytes) -> None:
        target = self._top / path
        target.parent.mkdir(exist_ok=True)
        partial = target.with_name("hilt.tmp")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        # FAT keeps a file's size in its folder, and the board reboots with the drive still mounted.
        for changed in (target, target.parent, self._top):
            descriptor = os.open(changed, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class LocalHost:
    def open_port(self, url: str) -> serial.SerialBase:
        return open_port(url)

    def resolve(self, url: str) -> str:
        return url.partition("://")[2].partition("?")[0].lower() if "://" in url else os.path.realpath(url)

    def is_unplugged(self, url: str) -> bool:
        return "://" not in url and not Path(url).exists()

    def files(self, drive: str) -> Files:
        return LocalFiles(Path(drive).expanduser())

    def run(self, command: Sequence[str], files: Mapping[str, Path], timeout_s: float) -> str:
        arguments = list(command)
        for name, path in files.items():
            arguments = [argument.replace(f"{{{name}}}", str(path)) for argument in arguments]
        # A file, not a pipe: a daemon that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            problem = _run(arguments, output.fileno(), timeout_s)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT))
            text = output.read(_MOST_OUTPUT).decode(errors="replace").strip()
        if problem:
            raise DeviceError(f"`{shlex.join(arguments)}` {problem}" + (f":\n{text}" if text else ""))
        return text


def _run(arguments: list[str], output: int, timeout_s: float) -> str | None:
    """What went wrong, if anything."""
    try:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    except (OSError, ValueError) as error:
        return f"cannot start ({error}); correct it in the lab file, with one argument per list item"
    try:
        status = process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return f"did not end within {timeout_s:g} s"
    finally:
        if process.returncode != 0:
            _end_group(process)
    return f"ended with status {status}" if status else None


def _end_group(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)  # First, so that a debugger lets go of its probe.
            process.wait(_GRACE_S)
    finally:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(_GRACE_S)
