"""Brings a board to run the firmware, by ever stronger means."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..errors import DeviceError
from ..lab_entries import BoardEntry
from .board_host import Host
from .board_timing import Timing
from .board_uart import NotOurs, Uart, Unplugged
from .drive import Drive
from .firmware.build import Firmware
from .images import Board
from .mcc import Command, Mcc


class GaveUp(DeviceError):
    """Every remedy that the lab file allows was tried."""


class Recovery:
    """One attempt. Each remedy returns whether the board then runs the firmware."""

    def __init__(
        self,
        *,
        entry: BoardEntry,
        board: Board,
        firmware: Firmware,
        host: Host,
        uart: Uart,
        timing: Timing,
        log: Callable[[str], None],
    ) -> None:
        self._entry = entry
        self._board = board
        self._firmware = firmware
        self._host = host
        self._uart = uart
        self._timing = timing
        self._log = log
        self._mcc = Mcc(host, entry.mcc, timing, log) if entry.mcc else None
        self._steps: list[str] = []
        self._silent = True
        self._must_flash = False
        self._awaits_boot = False
        """The drive holds firmware that the board has not loaded."""

        self.cured_by_reset = False

    def run(self, *, must_flash: bool, may_reset: bool) -> None:
        self._must_flash = must_flash
        try:
            if not self._try_all(may_reset and not must_flash):
                raise GaveUp(self._report(self._advice()))
        except NotOurs as error:
            if not self._steps:
                raise
            raise DeviceError(self._report([str(error)])) from error
        finally:
            if self._mcc:
                self._mcc.close()

    def is_needless(self) -> bool:
        return self._greet(reopen_s=0)

    def _try_all(self, may_reset: bool) -> bool:
        try:
            if self.is_needless():
                return True
            self.cured_by_reset = may_reset and self._silent and self._reset()
            if self.cured_by_reset or self._load():
                return True
        except Unplugged as error:
            # A port that was never there may be a typing error, and the board in someone else's hands.
            if not (self._uart.was_held and self._entry.power_cycle):
                raise
            self._note(str(error))
            self._silent = True
        if not (self._entry.power_cycle and (self._silent or self._awaits_boot)):
            return False
        if not self._step("power cycle", self._cycle_power):
            return False
        return self._greet_after_power_cycle() or self._load()

    def _load(self) -> bool:
        if self._entry.flash:
            # A debugger finds no CPU until the FPGA is configured, and a reboot wipes what it loaded.
            return self._flash() or (self._silent and self._reboot() and (self._greet() or self._flash()))
        if self._entry.drive:
            self._step(f"write the firmware to {self._entry.drive}", self._write_drive)
        if not ((self._silent or self._awaits_boot) and self._reboot()):
            return False
        return self._greet() or (self._silent and self._reset())

    def _flash(self) -> bool:
        assert self._entry.flash
        if not self._step("flash", partial(self._run, self._entry.flash)):
            return False
        self._must_flash = False
        return self._greet() or (self._silent and self._reset())

    def _reset(self) -> bool:
        return self._send(Command.RESET) and self._greet()

    def _reboot(self) -> bool:
        """Whether it booted, into whatever."""
        if rebooted := self._send(Command.REBOOT):
            self._booted()
        return rebooted

    def _booted(self) -> None:
        if self._awaits_boot:
            self._awaits_boot = self._must_flash = False

    def _send(self, command: Command) -> bool:
        if self._mcc is None:
            return False
        return self._step(f"{command.name} through the MCC", partial(self._mcc.send, command))

    def _write_drive(self) -> None:
        assert self._entry.drive
        drive = Drive(self._host.files(self._entry.drive), self._board, self._entry.images)
        if not drive.is_mounted() and self._send(Command.USB_ON):
            deadline = time.monotonic() + self._timing.usb_s
            while not drive.is_mounted() and time.monotonic() < deadline:
                time.sleep(self._timing.prompt_s)
        if not drive.is_mounted():
            raise DeviceError(
                "it has no MB folder. Have the board's USB drive mounted there whenever it appears, "
                "or correct `drive` in the lab file."
            )
        image_list = drive.install(self._firmware.bin.read_bytes())
        self._log(f"hilt: wrote {image_list}\n")
        self._awaits_boot = True

    def _cycle_power(self) -> None:
        assert self._entry.power_cycle
        if self._mcc:
            with suppress(DeviceError):
                self._mcc.open()  # Beforehand, to hear the whole boot.
        self._run(self._entry.power_cycle)
        self._booted()

    def _greet_after_power_cycle(self) -> bool:
        if self._mcc and self._step("wait for the boot", self._mcc.await_boot):
            return self._greet()
        # Nothing tells when the boot ends, and until then the board is silent.
        deadline = time.monotonic() + (0 if self._mcc else self._timing.boot_s)
        while not self._greet():
            if not self._silent or time.monotonic() >= deadline:
                return False
        return True

    def _run(self, command: list[str]) -> None:
        files = {"elf": self._firmware.elf, "bin": self._firmware.bin}
        redacted = partial(self._entry.redactor.output_of, command)
        try:
            output = self._host.run(command, files, self._timing.command_s)
        except DeviceError as error:
            ending, newline, output = str(error).partition("\n")
            raise DeviceError(ending + newline + redacted(output)) from None
        if output:
            self._log(f"{redacted(output)}\n")

    def _greet(self, reopen_s: float | None = None) -> bool:
        answer = self._uart.greet(self._timing.usb_s if reopen_s is None else reopen_s)
        self._silent = isinstance(answer, str)
        if isinstance(answer, str):
            self._note(answer)
            return False
        if answer.build != self._firmware.build:
            self._note(f"the board runs build {answer.build}, not {self._firmware.build}")
            return False
        if self._steps:
            self._note(f"the board runs build {answer.build}")
        return not self._must_flash

    def _step(self, name: str, action: Callable[[], None]) -> bool:
        """Whether it went through."""
        self._log(f"\nhilt: {name}\n")
        try:
            action()
        except DeviceError as error:
            self._note(f"{name} failed: {error}")
            return False
        self._steps.append(f"{name}: done")
        return True

    def _note(self, finding: str) -> None:
        if self._steps[-1:] != [finding]:
            self._steps.append(finding)
            self._log(f"\nhilt: {finding}\n")

    def _report(self, advice: list[str]) -> str:
        headline = "flashing failed" if self._must_flash else "cannot get hilt's firmware to run"
        return "\n".join([headline, *(f"  {step}" for step in self._steps), *advice])

    def _advice(self) -> list[str]:
        entry, advice = self._entry, []
        if self._awaits_boot:
            advice.append("The firmware is on the drive: reboot the board by hand, and try again.")
        if not (entry.drive or entry.flash):
            advice.append("With `drive` or `flash` in the lab file, hilt can flash the board.")
        if not entry.mcc:
            advice.append("With `mcc` in the lab file, hilt can reset and reboot the board.")
        if self._silent and not entry.power_cycle:
            advice.append("With `power_cycle` in the lab file, hilt can switch the board off and on.")
        advice.append(
            f"Check that the lab file's keys all name the same {self._board.name}, that `serial` is its "
            "second port, and that its FPGA holds Arm's Corstone image."
        )
        return advice
