"""The host's end of the semihosted link: files in a private folder, and a pipe to the simulator's stdin."""

import os
import time
from contextlib import suppress
from pathlib import Path

from serial import SerialBase

from .ports import READ_TIMEOUT_S

_FIRST_LOOK_S = 0.0001


class SemihostedPort(SerialBase):
    """Carries the UART's frames, one request and its reply at a time. Memory goes through `data`."""

    def __init__(self, folder: Path, console: int) -> None:
        super().__init__()
        self.port = "the semihosted link"
        self.is_open = True
        self.data = folder / "data"
        self._request, self._reply, self._console = folder / "request", folder / "reply", console
        self._sent, self._received = b"", 0
        os.set_blocking(console, False)

    @property
    def in_waiting(self) -> int:
        return 0

    def write(self, data: bytes, /) -> int:  # type: ignore[override]  # it takes no other buffers
        if data != self._sent:  # nothing gets lost here, and a second copy would race with the first's reply
            self._sent, self._received = data, 0
            self._reply.unlink(missing_ok=True)
            (whole := self._request.with_suffix(".new")).write_bytes(data)
            whole.replace(self._request)
            with suppress(BlockingIOError):  # the simulator does not read its console
                os.write(self._console, b"go\n")
        return len(data)

    def read(self, size: int = 1, /) -> bytes:
        """All that is new. The file is watched, since a simulator may hold back what goes to its console."""
        pause_s = _FIRST_LOOK_S
        while not (data := self._unread()) and pause_s < READ_TIMEOUT_S:
            time.sleep(pause_s)
            pause_s *= 1.5
        self._received += len(data)
        return data

    def close(self) -> None:
        self.is_open = False

    def _unread(self) -> bytes:
        try:
            return self._reply.read_bytes()[self._received :]
        except FileNotFoundError:
            return b""
