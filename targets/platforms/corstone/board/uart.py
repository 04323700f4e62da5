"""A board's UART0. Whoever holds it owns the board."""

import time
from contextlib import suppress

import serial

from hilt.targets.errors import DeviceError
from hilt.targets.lab.pool.lease import confirm_lease
from hilt.targets.monitor.monitor import Identity, Monitor, Restarted, Silent
from hilt.targets.monitor.ports import READ_TIMEOUT_S, quoted, read_some

from ..keys import BoardEntry
from .host import Host
from .mcc import is_mcc_output
from .monitor import BoardMonitor, DeadDdr
from .timing import Timing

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
    def __init__(self, host: Host, entry: BoardEntry, label: str, timing: Timing) -> None:
        self._host = host
        self._entry = entry
        self._label = label
        self._timing = timing
        self._port: serial.SerialBase | None = None
        self.monitor: Monitor | None = None
        self.was_held = False
        self._answered: tuple[str, float] | None = None
        """The port on which the firmware answered the last greeting, and when."""

    @property
    def _url(self) -> str:
        return self._entry.port

    def close(self) -> None:
        port, monitor, self._port, self.monitor = self._port, self.monitor, None, None
        for held in (monitor, port):
            if held is not None:
                with suppress(OSError, DeviceError):
                    held.close()

    def greet(self, build: str, reopen_s: float) -> Identity | str:
        """Who answers, or what happened instead. A port that has vanished is awaited for `reopen_s`.

        Raises DeadDdr if that build answers and cannot use its DDR.
        """
        deadline = time.monotonic() + reopen_s
        while True:
            try:
                return self._greet(build)
            except _Lost as error:
                self.close()
                if time.monotonic() < deadline:
                    time.sleep(self._timing.prompt_s)
                elif self._host.is_unplugged(self._url):
                    raise Unplugged(str(error)) from error
                else:
                    raise

    def _greet(self, build: str) -> Identity | str:
        self._require_lease()
        try:
            port = self._port = self._port or self._host.open_port(self._url, self._entry.baud)
            resolved = self._host.resolve(self._url)
        except DeviceError as error:
            raise _Lost(str(error)) from error
        self._require_lease()
        last, self._answered = self._answered, None
        # A port's name can pass to another port when the USB comes back.
        is_familiar = last and last[0] == resolved and time.monotonic() < last[1] + _FAMILIAR_S
        heard = self._rule_out_mcc(port, READ_TIMEOUT_S if is_familiar else self._timing.prompt_s)
        self.was_held = True
        monitor = self.monitor = BoardMonitor(port, self._label, build)
        answer = self._ask_firmware(monitor)
        if isinstance(answer, Identity):
            self._answered = resolved, time.monotonic()
            return answer
        if is_familiar:  # before anything is reset
            heard += self._rule_out_mcc(port, self._timing.prompt_s)
        if not isinstance(answer, Silent):
            return str(answer)
        symptom = f"hilt's firmware does not answer on {self._url}"
        # What it says by itself tells more than its answer to a frame, which may be an echo.
        if heard.strip():
            return f"{symptom}; the board printed {quoted(heard)}"
        return f"{symptom}: {answer}" if monitor.bytes_received else symptom

    def _require_lease(self) -> None:
        try:
            confirm_lease()
        except DeviceError as error:
            raise NotOurs(str(error)) from error

    def _ask_firmware(self, monitor: Monitor) -> Identity | DeviceError:
        try:
            with suppress(Restarted):  # in the test of DDR
                return monitor.greet(self._timing.greet_s)
            return monitor.greet(self._timing.greet_s)
        except DeadDdr:
            raise
        except DeviceError as error:
            if isinstance(error.__cause__, OSError) and not isinstance(error, Silent):
                raise _Lost(str(error)) from error
            return error

    def _rule_out_mcc(self, port: serial.SerialBase, listen_s: float) -> bytes:
        """What else is heard. A booting MCC prints its log, and an idle one answers Enter with its prompt."""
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
                            f"and `mcc` to the first (-if00-). It printed {quoted(heard)}."
                        )
        except OSError as error:
            # A serial server takes the connection, says why it cannot serve it, and hangs up.
            said = f" after {quoted(heard)}" if heard.strip() else ""
            raise _Lost(f"{self._url} is busy or gone: it closed{said} ({error})") from error
        return heard
