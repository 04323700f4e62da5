"""A board's UART0. Whoever holds it owns the board."""

import time
from contextlib import suppress

import serial

from ..errors import DeviceError
from .board_host import Host
from .board_timing import Timing
from .mcc import is_mcc_output, read_some
from .monitor import Identity, Monitor, Silent

_KEPT = 4096


class NotOurs(DeviceError):
    """The port is busy, out of reach or the wrong one, so the board must be left alone."""


class Unplugged(NotOurs):
    """The port does not exist."""


class _Lost(NotOurs):
    """The port cannot be had just now."""


class Uart:
    def __init__(self, host: Host, url: str, label: str, timing: Timing) -> None:
        self._host = host
        self._url = url
        self._label = label
        self._timing = timing
        self._port: serial.SerialBase | None = None
        self.monitor: Monitor | None = None
        self.was_held = False

    def close(self) -> None:
        port, monitor, self._port, self.monitor = self._port, self.monitor, None, None
        for held in (monitor, port):
            if held is not None:
                with suppress(OSError, DeviceError):
                    held.close()

    def greet(self, reopen_s: float) -> Identity | str:
        """Who answers, or what happened instead. A port that has vanished is awaited for `reopen_s`."""
        deadline = time.monotonic() + reopen_s
        while True:
            try:
                return self._greet()
            except _Lost as error:
                self.close()
                if time.monotonic() < deadline:
                    time.sleep(self._timing.prompt_s)
                elif self._host.is_unplugged(self._url):
                    raise Unplugged(str(error)) from error
                else:
                    raise

    def _greet(self) -> Identity | str:
        try:
            port = self._port = self._port or self._host.open_port(self._url)
        except DeviceError as error:
            raise _Lost(str(error)) from error
        # Before every greeting: a port's name can pass to another port when the USB comes back.
        self._rule_out_mcc(port)
        self.was_held = True
        self.monitor = Monitor(port, self._label)
        try:
            return self.monitor.greet(self._timing.greet_s)
        except Silent:
            return f"hilt's firmware does not answer on {self._url}"
        except DeviceError as error:
            if isinstance(error.__cause__, OSError):
                raise _Lost(str(error)) from error
            return str(error)

    def _rule_out_mcc(self, port: serial.SerialBase) -> None:
        """A booting MCC prints its log, and an idle one answers an empty line with its prompt."""
        heard = b""
        try:
            for keys in (b"", b"\r"):
                port.write(keys)
                deadline = time.monotonic() + self._timing.prompt_s
                while time.monotonic() < deadline:
                    heard = (heard + read_some(port))[-_KEPT:]
                    if is_mcc_output(heard):
                        raise NotOurs(
                            f"`serial` is {self._url}, but that is a board's controller (MCC). In the lab "
                            "file, set `serial` to UART0, the second of the board's four ports (-if01-), "
                            "and `mcc` to the first (-if00-)."
                        )
        except OSError as error:
            # A serial server takes the connection, says why it cannot serve it, and hangs up.
            said = f" after {heard.decode(errors='replace').strip()[-200:]!r}" if heard.strip() else ""
            raise _Lost(f"{self._url} is busy or gone: it closed{said} ({error})") from error
