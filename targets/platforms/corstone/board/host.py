"""The machine that a board is plugged into. Nothing else reaches the board's ports, drive or commands."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Protocol

import serial

from hilt.targets.errors import DeviceError
from hilt.targets.lab.redaction import Redactor
from hilt.targets.lab.remote.agent import drives, port_names, processes
from hilt.targets.monitor.ports import open_port
from hilt.targets.monitor.system import DEFAULT_BAUD


class Files(Protocol):
    """A drive. Paths start at its top, failures are OSErrors, and `str` names it in messages."""

    def names(self, folder: PurePosixPath) -> list[str]:
        """Sorted, and empty if there is no such folder."""

    def read(self, path: PurePosixPath) -> bytes: ...

    def write(self, path: PurePosixPath, content: bytes) -> None:
        """Whole or not at all, and on the card before it returns."""

    def fat_mount(self) -> str | None:
        """Its real path, if a FAT file system is mounted right there. This never fails with an OSError."""


class Host(Protocol):
    def open_port(self, url: str, baud: int = DEFAULT_BAUD) -> serial.SerialBase:
        """Exclusively, or with a DeviceError."""

    def resolve(self, url: str) -> str:
        """The same for every name of one port."""

    def is_unplugged(self, url: str) -> bool:
        """True only if the port surely does not exist."""

    def files(self, drive: str) -> Files: ...

    def run(self, command: Sequence[str], files: Mapping[str, Path], timeout_s: float) -> str:
        """Its output, or a DeviceError with the program's name and then, on further lines, its output.

        `{name}` in an argument stands for that one of `files`.
        """


class LocalFiles:
    def __init__(self, top: Path) -> None:
        self._top = top

    def __str__(self) -> str:
        return str(self._top)

    def names(self, folder: PurePosixPath) -> list[str]:
        return drives.names(str(self._top), str(folder))

    def read(self, path: PurePosixPath) -> bytes:
        try:
            return drives.read(str(self._top), str(path))
        except RuntimeError as error:
            raise DeviceError(str(error)) from None

    def write(self, path: PurePosixPath, content: bytes) -> None:
        drives.write(str(self._top), str(path), content)

    def fat_mount(self) -> str | None:
        return drives.fat_mount(str(self._top))


class LocalHost:
    def open_port(self, url: str, baud: int = DEFAULT_BAUD) -> serial.SerialBase:
        return open_port(url, baud)

    def resolve(self, url: str) -> str:
        return port_names.resolve(url)

    def is_unplugged(self, url: str) -> bool:
        return port_names.is_unplugged(url)

    def files(self, drive: str) -> Files:
        return LocalFiles(Path(drive).expanduser())

    def run(self, command: Sequence[str], files: Mapping[str, Path], timeout_s: float) -> str:
        arguments = fill_in(command, files)
        # A file, not a pipe: a daemon that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            problem = _run(arguments, output.fileno(), timeout_s)
            text = processes.tail(output)
        if problem:
            raise DeviceError(
                f"`{processes.program_of(arguments)}` {problem}" + (f":\n{text}" if text else "")
            )
        return text


def run_redacted(
    host: Host, command: Sequence[str], files: Mapping[str, Path], timeout_s: float, redactor: Redactor
) -> str:
    """`Host.run` for a command of the lab file, whose output may repeat a secret."""
    try:
        return redactor.output_of(command, host.run(command, files, timeout_s))
    except DeviceError as error:
        ending, newline, output = str(error).partition("\n")
        raise DeviceError(ending + newline + redactor.output_of(command, output)) from None


def fill_in(command: Sequence[str], files: Mapping[str, Path | str]) -> list[str]:
    arguments = list(command)
    for name, path in files.items():
        arguments = [argument.replace(f"{{{name}}}", str(path)) for argument in arguments]
    return arguments


def _run(arguments: list[str], output: int, timeout_s: float) -> str | None:
    """What went wrong, if anything."""
    try:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        return f"cannot start ({reason}); correct it in the lab file, with one argument per list item"
    try:
        status = process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return f"did not end within {timeout_s:g} s"
    finally:
        if process.returncode != 0:
            processes.kill(process)
    return f"ended with status {status}" if status else None
