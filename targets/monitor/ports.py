"""Opens a serial port, local or remote, for this process alone."""

import errno
import fcntl
import os
import socket
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import serial
from serial.urlhandler import protocol_socket

from ..errors import DeviceError
from ..lab.remote.agent import streams
from ..lab.remote.agent.port_names import PSEUDO_TERMINALS, other_holder
from .system import DEFAULT_BAUD

# Fixed, because each change of it reconfigures the port, which over RFC 2217 takes many round trips.
READ_TIMEOUT_S = 0.005
_WRITE_TIMEOUT_S = 10
_QUOTED = 200


class _AnyDescriptor(serial.SerialBase):
    """pyserial's own ports wait with `select`, which fails once the process has 1,024 files open."""

    def read(self, size: int = 1, /) -> bytes:
        data, deadline = b"", time.monotonic() + (self.timeout or 0)
        while len(data) < size:
            data += streams.read(self._descriptor(), size - len(data), deadline - time.monotonic())
            if time.monotonic() >= deadline:
                break
        return data

    def write(self, data: Any, /) -> int:
        try:
            streams.write(self._descriptor(), bytes(data), self.write_timeout or 0)
        except TimeoutError as error:
            raise serial.SerialTimeoutException(error.strerror) from error
        return len(data)

    def _descriptor(self) -> int:
        if not self.is_open:
            raise serial.PortNotOpenError
        return self.fileno()


class _DevicePort(_AnyDescriptor, serial.Serial):
    pass


class _SocketPort(_AnyDescriptor, protocol_socket.Serial):
    """pyserial's own counts at most one byte as waiting, delays small writes and sleeps when it closes."""

    _socket: socket.socket
    _opened = False

    def open(self) -> None:
        super().open()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._opened = True

    def reset_input_buffer(self) -> None:
        # Opening would discard a server's first words, which may be that it is busy.
        while self._opened and (waiting := self.in_waiting):
            self.read(waiting)

    @property
    def in_waiting(self) -> int:
        is_ready = streams.is_ready(self._descriptor(), 0)
        return len(self._socket.recv(1 << 16, socket.MSG_PEEK)) if is_ready else 0

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._socket.close()


def open_port(url: str, baud: int = DEFAULT_BAUD) -> serial.SerialBase:
    """8N1 without flow control. A read returns what has come after `READ_TIMEOUT_S`."""
    try:
        if url.lower().startswith("socket://"):
            return _SocketPort(url, baud, timeout=READ_TIMEOUT_S, write_timeout=_WRITE_TIMEOUT_S)
        if "://" in url:  # RFC 2217 takes no write timeout: its socket has one.
            return serial.serial_for_url(url, baud, timeout=READ_TIMEOUT_S)
        return _open_device(url, baud)
    except (OSError, ValueError) as error:
        raise DeviceError(_explain(url, error)) from error


def read_some(port: serial.SerialBase) -> bytes:
    return port.read(max(1, port.in_waiting))  # type: ignore[attr-defined]  # only subclasses declare it


def quoted(heard: bytes) -> str:
    """The end of what a port has sent, on one line, with control characters as escapes."""
    text = heard.decode(errors="replace").strip()
    return repr(text) if len(text) <= _QUOTED else f"...{text[-_QUOTED:]!r}"


def _open_device(path: str, baud: int) -> serial.Serial:
    # Looked for first: opening a port discards the input that its holder has yet to read.
    device = Path(os.path.realpath(path))
    if holder := other_holder(device):
        raise DeviceError(f"The port {path} is busy: {holder} has it open. Close it there.")
    port = _DevicePort(path, baud, timeout=READ_TIMEOUT_S, write_timeout=_WRITE_TIMEOUT_S, exclusive=True)
    # This keeps out programs that take no lock. On a pseudo-terminal it would outlast a killed process.
    if device.parent != PSEUDO_TERMINALS:
        with suppress(OSError):
            fcntl.ioctl(port.fileno(), termios.TIOCEXCL)
    return port


def _explain(url: str, error: OSError | ValueError) -> str:
    match getattr(error, "errno", None):
        case errno.EBUSY | errno.EAGAIN:
            return f"The port {url} is busy: another program has it open. Close it there."
        case errno.ENOENT:
            return f"The port {url} does not exist. Check the cable, the power and the lab file."
        case errno.EACCES:
            return f"No permission to open the port {url}. Join the group that owns it, usually dialout."
    hint = " The port may be busy with another client." if url.lower().startswith("rfc2217://") else ""
    return f"Cannot open the port {url}: {error}{hint}"
