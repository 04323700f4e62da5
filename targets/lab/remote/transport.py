"""A way to the standard streams of a Python process, and the one that stays on this machine."""

import socket
import subprocess
import tempfile
from contextlib import suppress
from typing import Protocol

from hilt.targets.errors import DeviceError

from .agent.processes import tail


class Transport(Protocol):
    def recv(self, size: int) -> bytes:
        """Waits for some bytes. Empty at the end, and once it is closed."""

    def sendall(self, data: bytes) -> None: ...

    def close(self, wait_s: float) -> tuple[int | None, str]:
        """Ends the input and gives the process time to end. Its status, and the tail of its stderr."""


class LocalTransport:
    def __init__(self, argv: list[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        try:
            # Its own session, so that Ctrl-C reaches hilt alone, which then ends things in order.
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._socket.close()
            self._errors.close()
            raise DeviceError(
                f"cannot start `{argv[0]}` ({error}). Correct `python` in the lab file."
            ) from error
        finally:
            theirs.close()

    def recv(self, size: int) -> bytes:
        return self._socket.recv(size)

    def sendall(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close(self, wait_s: float) -> tuple[int | None, str]:
        with self._socket, self._errors:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            try:
                self._process.wait(wait_s)
            except subprocess.TimeoutExpired:
                self._process.kill()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
            return self._process.returncode, tail(self._errors)
