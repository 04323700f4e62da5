"""A board's host at the far end of SSH."""

import errno
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import serial

from hilt.targets.errors import DeviceError
from hilt.targets.lab.remote.agent.processes import TAIL, program_of, whole_words
from hilt.targets.lab.remote.session import Agent, CallError, agent_for
from hilt.targets.monitor.ports import READ_TIMEOUT_S
from hilt.targets.monitor.system import DEFAULT_BAUD

from ..keys import BoardEntry
from .host import Files, Host, LocalHost, fill_in

_PORT_S = 20
_DRIVE_S = 120
_COMMAND_KEYS = ("flash", "power_cycle", "mount", "unmount")


def host_of(entry: BoardEntry) -> Host:
    return RemoteHost(agent_for(entry.ssh, entry.python), entry) if entry.ssh else LocalHost()


class RemoteHost:
    def __init__(self, agent: Agent, entry: BoardEntry) -> None:
        self._agent = agent
        self._entry = entry

    def open_port(self, url: str, baud: int = DEFAULT_BAUD) -> serial.SerialBase:
        return _RemotePort(self._agent, url, baud)

    def resolve(self, url: str) -> str:
        return str(self._agent.call("port_names.resolve", url, timeout_s=_PORT_S))

    def is_unplugged(self, url: str) -> bool:
        with suppress(DeviceError):
            return bool(self._agent.call("port_names.is_unplugged", url, timeout_s=_PORT_S))
        return False

    def files(self, drive: str) -> Files:
        return _RemoteFiles(self._agent, drive)

    def run(self, command: Sequence[str], files: Mapping[str, Path], timeout_s: float) -> str:
        # With their suffixes, by which debuggers tell the format.
        uploaded = {
            name: self._agent.put(path.read_bytes(), path.suffix)
            for name, path in files.items()
            if any(f"{{{name}}}" in argument for argument in command)
        }
        arguments = fill_in(command, uploaded)
        setting = next((key for key in _COMMAND_KEYS if getattr(self._entry, key) == list(command)), None)
        done = self._agent.run(arguments, timeout_s=timeout_s, setting=setting)
        output = done.stdout + done.stderr
        text = whole_words(output[-TAIL:].decode(errors="replace"), len(output) > TAIL).strip()
        if done.status:
            raise DeviceError(
                f"{self._agent.name}: `{program_of(arguments)}` ended with status {done.status}"
                + (f":\n{text}" if text else "")
            )
        return text


class _RemoteFiles:
    def __init__(self, agent: Agent, drive: str) -> None:
        self._agent = agent
        self._drive = drive

    def __str__(self) -> str:
        return f"{self._agent.name}:{self._drive}"

    def names(self, folder: PurePosixPath) -> list[str]:
        return list(self._call("names", str(folder)))

    def read(self, path: PurePosixPath) -> bytes:
        return bytes(self._call("read", str(path)))

    def write(self, path: PurePosixPath, content: bytes) -> None:
        self._call("write", str(path), content)

    def fat_mount(self) -> str | None:
        path = self._call("fat_mount")
        return str(path) if path else None

    def _call(self, function: str, *args: object) -> Any:
        try:
            return self._agent.call(f"drives.{function}", self._drive, *args, timeout_s=_DRIVE_S)
        except CallError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, str(error).replace(f"[Errno {error.errno}] ", "")) from error


class _RemotePort(serial.SerialBase):
    """It lasts as long as the connection on which it was opened."""

    def __init__(self, agent: Agent, url: str, baud: int) -> None:
        super().__init__(timeout=READ_TIMEOUT_S)
        self.port = f"{agent.name}:{url}"
        self._agent = agent
        self._fetched = bytearray()
        self._number = agent.call("ports.open_port", url, READ_TIMEOUT_S, baud, timeout_s=_PORT_S)
        self._generation = agent.generation
        self.is_open = True

    @property
    def in_waiting(self) -> int:
        return len(self._fetched)

    def read(self, size: int = 1, /) -> bytes:
        if not self._fetched:
            self._fetched += self._call("read", READ_TIMEOUT_S)
        data = bytes(self._fetched[:size])
        del self._fetched[:size]
        return data

    def write(self, data: Any, /) -> int:
        self._call("write", bytes(data))
        return len(data)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            with suppress(OSError):
                self._call("close")

    def __del__(self) -> None:
        """Not the base class's `close`: the collector may run in the very thread that reads the reply."""

    def _call(self, function: str, *args: object) -> Any:
        if not self._agent.is_connected or self._agent.generation != self._generation:
            raise serial.SerialException(f"the connection to {self._agent.name} was lost")
        try:
            return self._agent.call(f"ports.{function}", self._number, *args, timeout_s=_PORT_S)
        except DeviceError as error:
            is_full = isinstance(error, CallError) and error.errno == errno.ETIMEDOUT
            raise (serial.SerialTimeoutException if is_full else serial.SerialException)(
                str(error)
            ) from error
