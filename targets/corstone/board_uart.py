"""A board's UART0. Whoever holds it owns the board."""

import time
from contextlib import suppress

import serial

from ..errors import DeviceError
from ..pool.lease import confirm_lease
from .board_host import Host
from .board_timing import Timing
from .mcc import is_mcc_output
from .monitor import Identity, Monitor, Silent
from .ports import READ_TIMEOUT_S, read_some

_KEPT = 4096
_FAMILIAR_S = 60.0
"""For this long after the firmware answered, its port gets only a glance, so that leases stay cheap."""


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
        self._answered: tuple[str, float] | None = None
        """The port on which the firmware answered the last greeting, and when."""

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
        self._require_lease()
        try:
            port = self._port = self._port or self._host.open_port(self._url)
            resolved = self._host.resolve(self._url)
        except DeviceError as error:
            raise _Lost(str(error)) from error
        self._require_lease()
        last, self._answered = self._answered, None
        # A port's name can pass to another port when the USB comes back.
        is_familiar = last and last[0] == resolved and time.monotonic() < last[1] + _FAMILIAR_S
        self._rule_out_mcc(port, READ_TIMEOUT_S if is_familiar else self._timing.prompt_s)
        answer = self._ask_firmware(port)
        if isinstance(answer, Identity):
            self._answered = resolved, time.monotonic()
        elif is_familiar:  # before anything is reset
            self._rule_out_mcc(port, self._timing.prompt_s)
        return answer

    def _require_lease(self) -> None:
        try:
            confirm_lease()
        except DeviceError as error:
            raise NotOurs(str(error)) from error

    def _ask_firmware(self, port: serial.SerialBase) -> Identity | str:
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

    def _rule_out_mcc(self, port: serial.SerialBase, listen_s: float) -> None:
        """A booting MCC prints its log, and an idle one answers an empty line with its prompt."""
        heard = b""
        try:
            for keys in (b"", b"\r"):
                port.write(keys)
                deadline = time.monotonic() + listen_s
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
