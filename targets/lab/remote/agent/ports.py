"""Serial ports of the host: 8N1, no flow control, and for this agent alone."""

from __future__ import annotations

import errno
import fcntl
import itertools
import os
import socket
import termios
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from . import streams
from .port_names import PSEUDO_TERMINALS, other_holder

_CONNECT_S = 5
_WRITE_S = 10
_CHUNK = 1 << 16
_BUSY = "is busy: another program has it open. Close it there."
_PROBLEMS: dict[int | None, str] = {
    errno.EBUSY: _BUSY,
    errno.EAGAIN: _BUSY,
    errno.ENOENT: "does not exist. Check the cable, the power and the lab file.",
    errno.EACCES: "is closed to this user. Join the group that owns it, usually dialout.",
}


class _Stream:
    """A terminal or a socket, which does not block."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, wait_s: float) -> bytes:
        return streams.read(self._descriptor, _CHUNK, wait_s)

    def write(self, data: bytes) -> None:
        streams.write(self._descriptor, data, _WRITE_S)

    def close(self) -> None:
        os.close(self._descriptor)


class _Url:
    """RFC 2217 and whatever else the host's pyserial knows."""

    def __init__(self, url: str, wait_s: float, baud: int) -> None:
        try:
            import serial
        except ImportError:
            raise RuntimeError(
                f"The port {url} needs pyserial on this host. Install it there, or set `python` in the lab "
                "file to an interpreter that has it."
            ) from None
        self._port = serial.serial_for_url(url, baud, timeout=wait_s)

    def read(self, wait_s: float) -> bytes:
        return self._port.read(max(1, self._port.in_waiting))

    def write(self, data: bytes) -> None:
        self._port.write(data)

    def close(self) -> None:
        self._port.close()


_ports: dict[int, _Stream | _Url] = {}
_numbers = itertools.count()


def open_port(url: str, wait_s: float, baud: int = 115200) -> int:
    number = next(_numbers)
    try:
        if url.lower().startswith("socket://"):
            _ports[number] = _Stream(_open_socket(url))
        else:
            _ports[number] = _Url(url, wait_s, baud) if "://" in url else _Stream(_open_terminal(url, baud))
    except (OSError, ValueError, termios.error) as error:
        hint = " It may be busy with another client." if url.lower().startswith("rfc2217://") else ""
        problem = _PROBLEMS.get(getattr(error, "errno", None), f"cannot be opened: {error}{hint}")
        raise RuntimeError(f"The port {url} {problem}") from error
    return number


def read(number: int, wait_s: float) -> bytes:
    return _ports[number].read(wait_s)


def write(number: int, data: bytes) -> None:
    _ports[number].write(data)


def close(number: int) -> None:
    _ports.pop(number).close()


def _open_socket(url: str) -> int:
    address = urlsplit(url)
    if not address.hostname or not address.port:
        raise ValueError("write it as socket://HOST:PORT")
    with socket.create_connection((address.hostname, address.port), _CONNECT_S) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(False)
        return connection.detach()


def _open_terminal(path: str, baud: int) -> int:
    # Looked for first: setting a port up discards the input that its holder has yet to read.
    device = Path(os.path.realpath(path))
    holder = other_holder(device)
    if holder:
        raise RuntimeError(f"The port {path} is busy: {holder} has it open. Close it there.")
    descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The lock that pyserial takes.
        _make_raw(descriptor, baud)
        # This keeps out programs that take no lock. On a pseudo-terminal it would outlast a killed process.
        if device.parent != PSEUDO_TERMINALS:
            with suppress(OSError):
                fcntl.ioctl(descriptor, termios.TIOCEXCL)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _make_raw(descriptor: int, baud: int) -> None:
    speed = getattr(termios, f"B{baud}", None)
    if speed is None:
        raise ValueError(f"this host has no standard speed of {baud} baud; choose another `baud`")
    _, _, control, _, _, _, keys = termios.tcgetattr(descriptor)
    control &= ~(termios.CSIZE | termios.PARENB | termios.CSTOPB | termios.CRTSCTS)
    control |= termios.CS8 | termios.CREAD | termios.CLOCAL
    keys[termios.VMIN] = keys[termios.VTIME] = 0
    termios.tcsetattr(descriptor, termios.TCSANOW, [0, 0, control, 0, speed, speed, keys])
    termios.tcflush(descriptor, termios.TCIFLUSH)
