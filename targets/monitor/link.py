"""One request at a time, repeated until its reply comes.

The device's UART holds one byte, so the host sends only when the firmware has had its say.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto

from serial import SerialBase, SerialTimeoutException

from hilt.passes.base.lanes import raise_if_interrupted

from ..errors import DeviceError
from .frames import REPLY_MARK, REQUEST_MARK, Command, Frame, Parser, Status, encode
from .pacing import Pacing
from .ports import read_some

_EMPTY_REPLY_SIZE = 16
_HEARD_SIZE = 80
_CHECK_EVERY_S = 0.05
_GREET_EVERY_S = 0.25
_MAX_BACKOFF = 8
_PATIENCE_PER_EXPECTED = 10


class Silent(DeviceError):
    """No valid reply came in time."""


class FrameTooLong(Exception):
    """The link is too noisy for this much data in a frame. `Pacing.data_limit` says how much to try."""


class _Loss(Enum):
    DAMAGE = auto()
    SILENCE = auto()


class Link:
    def __init__(self, port: SerialBase, label: str, check_alive: Callable[[], None]) -> None:
        self.pacing = Pacing()
        self.bytes_sent = self.bytes_received = 0
        self._port, self._label, self._check_alive = port, label, check_alive
        self._parser = Parser(REPLY_MARK)
        self._run = self._sequence = 0
        self._heard = b""
        self._next_check = 0.0

    def begin_run(self) -> None:
        """From now on, replies to anything sent earlier are stale."""
        self._run = 1 + secrets.randbelow(0xFFFF_FFFF)
        self._sequence = 0

    def exchange(
        self, command: Command, payload: bytes, patience_s: float, *, data_size: int = 0, work: int = 0
    ) -> Frame:
        """The reply to a request. `data_size` is the memory that either carries; `work` adds to its cost."""
        self._sequence = (self._sequence + 1) & 0xFFFF
        request = encode(Frame(command, self._sequence, self._run, payload), REQUEST_MARK)
        cost = len(request) + _EMPTY_REPLY_SIZE + work + (data_size if command is Command.READ else 0)
        is_greeting = command is Command.HELLO
        wait_s = _GREET_EVERY_S if is_greeting else self.pacing.wait_s(command, cost)
        if not is_greeting:
            patience_s = max(patience_s, _PATIENCE_PER_EXPECTED * self.pacing.expected_s(command, cost))
        began = asked = time.monotonic()
        deadline, backoff, repeated = began + patience_s, 1, False
        self._heard = b""
        while True:
            self._send(request)
            outcome = self._await_reply(wait_s * backoff, deadline)
            now = time.monotonic()
            if isinstance(outcome, Frame):
                self.pacing.answered(command, cost, now - asked, repeated)
                return outcome
            if now >= deadline:
                raise self._silent(command, now - began)
            repeated = True
            if outcome is _Loss.SILENCE:
                backoff = min(2 * backoff, _MAX_BACKOFF)
            # After a silence the first copy may yet be answered, so its clock runs on. But a greeting's
            # silence is the time that the device takes to boot, and its noise is the banner.
            if is_greeting:
                asked = now
            elif outcome is _Loss.DAMAGE:
                asked = now
                self.pacing.damaged(data_size)
                if data_size > self.pacing.data_limit:
                    raise FrameTooLong

    def close(self) -> None:
        self._port.close()

    def _await_reply(self, wait_s: float, deadline: float) -> Frame | _Loss:
        last_byte = time.monotonic()
        loss = _Loss.SILENCE
        while True:
            # Taken before the read, so that a host which was not scheduled does not take that for silence.
            now = time.monotonic()
            if data := self._receive():
                last_byte = time.monotonic()
            for frame in self._parser.feed(data):
                if frame is None or frame.code == Status.DAMAGED:
                    # More may follow. A request sent into it would be damaged in turn, and so on for ever.
                    loss, wait_s = _Loss.DAMAGE, self.pacing.pause_s
                elif (frame.run, frame.sequence) == (self._run, self._sequence):
                    return frame
            if now >= deadline or now - last_byte >= wait_s:
                return loss

    def _send(self, request: bytes) -> None:
        with self._port_errors():
            self._port.write(request)
        self.bytes_sent += len(request)

    def _receive(self) -> bytes:
        with self._port_errors():
            data = read_some(self._port)
        self.bytes_received += len(data)
        self._heard = (self._heard + data)[-_HEARD_SIZE:]
        raise_if_interrupted()
        if not data and time.monotonic() >= self._next_check:
            self._check_alive()
            self._next_check = time.monotonic() + _CHECK_EVERY_S
        return data

    @contextmanager
    def _port_errors(self) -> Iterator[None]:
        if not self._port.is_open:
            raise DeviceError(f"{self._label}: the port {self._port.port} is closed.")
        try:
            yield
        except SerialTimeoutException as error:
            self._check_alive()
            raise Silent(f"{self._label} takes no more bytes on {self._port.port}.") from error
        except OSError as error:
            self._check_alive()
            if b"already in use" in self._heard:  # ser2net's words, before it hangs up.
                raise DeviceError(
                    f"{self._label}: the port {self._port.port} is busy: its server has another client."
                ) from error
            raise DeviceError(f"{self._label}: lost the port {self._port.port}: {error}") from error

    def _silent(self, command: Command, seconds: float) -> Silent:
        self._check_alive()
        heard = f"The last bytes from it were {self._heard!r}." if self._heard else "It sent nothing."
        return Silent(
            f"{self._label} did not answer {command.name} on {self._port.port} in {seconds:.1f} s. {heard}"
        )
