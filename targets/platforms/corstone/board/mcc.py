"""The console of a board's controller, the MCC. It can also erase the card, so only four words are typed."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum

import serial

from hilt.targets.errors import DeviceError
from hilt.targets.monitor.ports import quoted, read_some

from .host import Host
from .timing import Timing

_KEPT = 4096
"""How much of the latest output is searched."""

_PROMPT = re.compile(rb"(?:^|[\r\n])(Cmd|Debug)> ?\Z")
_BOOTING = re.compile(
    rb"V2M-MPS\d (?:Boot loader|Firmware)|to stop auto boot|Powering up system|Switching on main power"
    rb"|Configuring (?:motherboard|FPGA)|FPGA configuration complete|[\r\n]Address: 0x[0-9A-F]{8}\r|OSCCLK"
    rb"|Reading (?:Board File|images file)|Image loaded from"
)
_BOOTED = re.compile(rb"Releasing CB_nRST|Cmd>")
_GOING_DOWN = re.compile(rb"Rebooting\.\.\.|Board rebooting")
_BANNER = re.compile(rb"V2M-MPS\d (?:Boot loader|Firmware)|to stop auto boot")


class Command(Enum):
    RESET = b"RESET"
    """Restarts the design in the FPGA, with its memory as it is. An MPS4's DDR may not survive it."""

    REBOOT = b"REBOOT"
    """Loads the FPGA and the images from the drive again."""

    USB_ON = b"USB_ON"
    EXIT = b"EXIT"
    """Leaves the debug menu."""


def is_mcc_output(heard: bytes) -> bool:
    return any(pattern.search(heard) for pattern in (_PROMPT, _BOOTING, _BOOTED))


class Mcc:
    """Opens its port on first use, and again if that vanishes while the board boots."""

    def __init__(self, host: Host, url: str, timing: Timing, log: Callable[[str], None]) -> None:
        self._host = host
        self._url = url
        self._timing = timing
        self._log = log
        self._port: serial.SerialBase | None = None
        self._heard = b""

    def close(self) -> None:
        port, self._port, self._heard = self._port, None, b""
        if port is not None:
            with suppress(OSError):
                port.close()

    def open(self) -> None:
        self._port = self._port or self._host.open_port(self._url)

    def send(self, command: Command, prepare: Callable[[], None] = lambda: None) -> None:
        """Type it at the prompt, and wait for the next. `prepare` is called once the MCC has answered."""
        self.open()
        self._await_prompt(boot_is_due=False)
        if self._heard.rstrip().endswith(b"Debug>"):
            self._execute(Command.EXIT)
        prepare()
        self._execute(command)

    def await_boot(self) -> None:
        """For a board whose power has just come back."""
        self._heard = b""
        self._await_prompt(boot_is_due=True)

    def stopped_in_standby(self) -> bool:
        """Whether the last thing heard was the MCC's own start, with no power for the FPGA after it."""
        *before, after = _BANNER.split(self._heard)
        return bool(before) and not _BOOTING.search(after)

    def _execute(self, command: Command) -> None:
        self._heard = b""
        self._type(command.value + b"\r")
        self._await_prompt(boot_is_due=command is Command.REBOOT)
        if b"Command error" in self._heard:
            raise DeviceError(f"the MCC on {self._url} did not understand {command.name}")

    def _type(self, keys: bytes) -> None:
        assert self._port is not None
        try:
            for key in keys:
                time.sleep(self._timing.key_s)
                self._port.write(bytes([key]))
        except OSError as error:
            self.close()
            raise DeviceError(f"lost the MCC on {self._url}: {error}") from error

    def _await_prompt(self, *, boot_is_due: bool) -> None:
        deadline = time.monotonic() + self._timing.boot_s
        asked = False
        while time.monotonic() < deadline:
            if self._listen(deadline, boot_is_due):
                return
            if self._port is None or self._is_booting() or time.monotonic() >= deadline:
                continue
            if asked and not boot_is_due:
                raise DeviceError(
                    f"no `Cmd>` prompt on {self._url}: the board is off or hung, or `mcc` is another port"
                    + self._last_words()
                )
            self._type(b"\r")
            asked = True
        raise DeviceError(
            f"no `Cmd>` prompt on {self._url} within {self._timing.boot_s:g} s{self._last_words()}"
        )

    def _last_words(self) -> str:
        return f"; it printed {quoted(self._heard)}" if self._heard.strip() else ""

    def _is_booting(self) -> bool:
        latest = _BOOTED.split(self._heard)[-1]
        return bool(_BOOTING.search(latest) or _GOING_DOWN.search(latest))

    def _listen(self, deadline: float, boot_is_due: bool) -> bool:
        """Read until the MCC falls silent, and say whether it did so at a prompt."""
        last = time.monotonic()
        while time.monotonic() < deadline:
            if self._read():
                last = time.monotonic()
            prompt = bool(_PROMPT.search(self._heard))
            # A prompt with no boot before it may be the last thing printed before the board goes down.
            settled = prompt and (not boot_is_due or bool(_BOOTING.search(self._heard)))
            if time.monotonic() - last >= (self._timing.key_s if settled else self._timing.quiet_s):
                return prompt
        return False

    def _read(self) -> bool:
        """Whether anything happened."""
        if self._port is None:
            time.sleep(self._timing.prompt_s)
            with suppress(DeviceError):
                self.open()
            return True
        try:
            data = read_some(self._port)
        except OSError as error:
            self._log(f"\nhilt: waiting for {self._url} to come back ({error})\n")
            self.close()
            return True
        if data:
            self._log(data.decode(errors="replace"))
            self._heard = (self._heard + data)[-_KEPT:]
        return bool(data)
