"""Brings a board to run the firmware, by ever stronger means."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from hilt.targets.errors import DeviceError
from hilt.targets.monitor.firmware.build import Firmware

from ..keys import BoardEntry
from .host import Host, run_redacted
from .images import Board
from .mcc import Command, Mcc
from .monitor import DeadDdr
from .mount import Mount
from .timing import Timing
from .uart import NotOurs, Uart, Unplugged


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
        self._mount = Mount(entry, board, host, timing, log) if entry.drive else None
        self._steps: list[str] = []
        self._silent = True
        self._ddr_is_dead = self._mcc_answered = self._autorun_is_off = self._was_power_cycled = False
        self._must_flash = False
        self._awaits_boot = False
        """The drive holds firmware that the board has not loaded."""

    def run(self, *, must_flash: bool) -> None:
        self._must_flash = must_flash
        try:
            if not self._try_all():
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

    @property
    def _needs_boot(self) -> bool:
        return self._silent or self._ddr_is_dead or self._awaits_boot

    def _try_all(self) -> bool:
        try:
            if self.is_needless() or (not self._must_flash and self._restart()) or self._load():
                return True
        except Unplugged as error:
            # A port that was never there may be a typing error, and the board in someone else's hands.
            if not (self._uart.was_held and self._entry.power_cycle):
                raise
            self._note(str(error))
            self._silent = True
        if not (self._entry.power_cycle and self._needs_boot):
            return False
        if not self._step("power cycle", self._cycle_power):
            return False
        return self._greet_after_power_cycle() or self._load()

    def _restart(self) -> bool:
        return (self._silent and self._reset()) or (self._ddr_is_dead and self._reboot() and self._greet())

    def _load(self) -> bool:
        if self._ddr_is_dead and not self._must_flash:
            return False  # The firmware is the right one.
        if self._entry.flash:
            # A debugger finds no CPU until the FPGA is configured, and a reboot wipes what it loaded.
            return self._flash() or (self._needs_boot and self._reboot() and (self._greet() or self._flash()))
        if self._mount:
            self._step(f"write the firmware to {self._entry.drive}", self._write_drive)
        if not (self._needs_boot and self._reboot()):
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
        if rebooted := self._send(Command.REBOOT) and self._leave_standby():
            self._booted()
        return rebooted

    def _leave_standby(self) -> bool:
        """Whether the board has power. In standby, REBOOT only switches that on."""
        if not (self._mcc and self._mcc.stopped_in_standby()):
            return True
        self._note("the board stays in standby, as it does with `AUTORUN: FALSE` in its config.txt")
        return self._send(Command.REBOOT)

    def _booted(self) -> None:
        if self._awaits_boot:
            self._awaits_boot = self._must_flash = False

    def _send(self, command: Command) -> bool:
        def prepare() -> None:
            self._mcc_answered = True
            if command is Command.REBOOT and self._mount:
                self._mount.release()

        if self._mcc is None:
            return False
        return self._step(f"{command.name} through the MCC", partial(self._mcc.send, command, prepare))

    def _write_drive(self) -> None:
        assert self._mount
        with self._mount.for_writing(partial(self._send, Command.USB_ON)) as drive:
            self._autorun_is_off = drive.has_autorun_off()
            image_list = drive.install(self._firmware.bin.read_bytes())
            self._log(f"hilt: wrote {image_list}\n")
            self._awaits_boot = True

    def _cycle_power(self) -> None:
        assert self._entry.power_cycle
        try:
            if self._mount:
                self._mount.release()
        except DeviceError as error:
            # The MCC serves the drive, so one that hangs may keep it from ever being unmounted.
            if self._mcc_answered or not self._silent:
                raise
            self._note(str(error))
        if self._mcc:
            with suppress(DeviceError):
                self._mcc.open()  # Beforehand, to hear the whole boot.
        self._run(self._entry.power_cycle)
        self._was_power_cycled = True
        self._booted()

    def _greet_after_power_cycle(self) -> bool:
        if self._mcc and self._step("wait for the boot", self._mcc.await_boot):
            self._leave_standby()
            return self._greet()
        # Nothing tells when the boot ends, and until then the board is silent.
        deadline = time.monotonic() + (0 if self._mcc else self._timing.boot_s)
        while not self._greet():
            if not self._silent or time.monotonic() >= deadline:
                return False
        return True

    def _run(self, command: list[str]) -> None:
        files = {"elf": self._firmware.elf, "bin": self._firmware.bin}
        if any("{bin}" in argument for argument in command) and not self._firmware.bin.is_file():
            raise DeviceError(f"{{bin}} stands for {self._firmware.bin}, which does not exist")
        if output := run_redacted(self._host, command, files, self._timing.command_s, self._entry.redactor):
            self._log(f"{output}\n")

    def _greet(self, reopen_s: float | None = None) -> bool:
        reopen_s = self._timing.usb_s if reopen_s is None else reopen_s
        self._ddr_is_dead = False
        try:
            answer = self._uart.greet(self._firmware.build, reopen_s)
        except DeadDdr as error:
            self._silent, self._ddr_is_dead = False, True
            self._note(error.symptom)
            return False
        self._silent = isinstance(answer, str)
        if isinstance(answer, str):
            self._note(answer)
            return False
        if answer.build != self._firmware.build:
            self._note(f"the board runs build {answer.build!r}, not {self._firmware.build}")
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

    def _note(self, symptom: str) -> None:
        if self._steps[-1:] != [symptom]:
            self._steps.append(symptom)
            self._log(f"\nhilt: {symptom}\n")

    def _report(self, advice: list[str]) -> str:
        headline = "flashing failed" if self._must_flash else "cannot get hilt's firmware to run"
        return "\n".join([headline, *(f"  {step}" for step in self._steps), *advice])

    def _advice(self) -> list[str]:
        entry, advice = self._entry, []
        if entry.firmware:
            load = "Check that `flash` loads and starts it" if entry.flash else "Load it, or set `flash`"
            return [
                f"The lab file names {self._firmware.elf.name}, so hilt loads no image of its own. {load}, "
                f"and check that `serial` is the port's UART, at {entry.baud} baud."
            ]
        if self._awaits_boot:
            advice.append(
                "The firmware is on the drive: unmount that, reboot the board by hand, and try again."
            )
        if self._silent and not self._mcc_answered:
            advice += self._standby_advice()
        if not (entry.drive or entry.flash or self._ddr_is_dead):
            advice.append("With `drive` or `flash` in the lab file, hilt can flash the board.")
        if not entry.mcc:
            advice.append("With `mcc` in the lab file, hilt can reset and reboot the board.")
        if self._silent and not entry.power_cycle:
            advice.append("With `power_cycle` in the lab file, hilt can switch the board off and on.")
        if self._ddr_is_dead:
            return [
                *advice,
                "Only a reboot sets DDR up. If that does not help, reseat the board's DDR module.",
            ]
        advice.append(
            f"Check that the lab file's keys all name the same {self._board.name}, that `serial` is its "
            "second port, and that its FPGA holds Arm's Corstone image."
        )
        return advice

    def _standby_advice(self) -> list[str]:
        if self._autorun_is_off:
            return [
                "The board's config.txt has `AUTORUN: FALSE`, so it stays in standby when its power comes "
                "back. Set `AUTORUN: TRUE` there, and press the board's PBON button."
            ]
        if self._was_power_cycled and not self._mcc:
            return [
                "After a power cycle, a board stays in standby unless its config.txt has `AUTORUN: TRUE`."
            ]
        return []
