"""Arm's Fixed Virtual Platforms for Corstone-300 and Corstone-320."""

from pathlib import Path
from typing import TYPE_CHECKING

from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor.system import System

from ..simulator import SimulatorDevice
from ..systems import CORSTONE_300, CORSTONE_320_FVP, CORSTONE_320_OLD_FVP
from .command import FvpCommand, Parameters
from .install import cause_of_ending, environment_for

if TYPE_CHECKING:
    from hilt.targets.monitor.monitor import Monitor

    from ..keys import FvpEntry

_LISTENING = rb"telnetterminal0: Listening for serial connection on port (\d+)\s"
_OVERRUN_MODE = "uart0.rx_overrun_mode"
_STOP_BEFORE_AN_OVERRUN = 1


class FvpDevice(SimulatorDevice):
    def __init__(self, label: str, npu: Npu, entry: "FvpEntry") -> None:
        super().__init__(label, entry)
        self._fvp = FvpCommand(label, npu, entry)
        self.system = self._linked(CORSTONE_320_FVP if self._fvp.is_320 else CORSTONE_300)
        self.counts_cycles = self._fvp.counts_cycles

    def examine(self) -> str:
        return self._fvp.examine(self._parameters(Path()))

    def _parameters(self, folder: Path) -> Parameters:
        if self._is_semihosted:
            return self._fvp.semihosting_in(folder)
        board = self._fvp.board
        values: dict[str, str | int] = {f"{board}telnetterminal0.mode": "raw"}
        values[f"{board}uart0.shutdown_on_eot"] = 0  # tensors hold 0x04 too
        # Nothing shows whether a Corstone-320 has this before 11.32.
        if not self._fvp.is_320 or board + _OVERRUN_MODE in self._fvp.description.parameters:
            values[board + _OVERRUN_MODE] = _STOP_BEFORE_AN_OVERRUN
        return values

    def _possible_systems(self) -> list[System]:
        """UART0 of the Corstone-320 moved between 11.27 and 11.30, and the wrong address is just silent."""
        if self._is_semihosted or not self._fvp.is_320:
            return [self.system]
        version = self._fvp.description.version
        if version and version[:2] <= (11, 27):
            return [CORSTONE_320_OLD_FVP]
        if version and version[:2] >= (11, 30):
            return [CORSTONE_320_FVP]
        return sorted([CORSTONE_320_FVP, CORSTONE_320_OLD_FVP], key=lambda each: each != self.system)

    def _start(self) -> "Monitor":
        from hilt.targets.monitor.monitor import Silent

        *others, last = self._possible_systems()
        for system in others:
            try:
                return self._start_as(system)
            except Silent:
                self.disconnect()
        return self._start_as(last)

    def _start_as(self, system: System) -> "Monitor":
        from hilt.targets.monitor.firmware.build import build_firmware

        from ..simulator_monitor import SimulatorMonitor

        executable, firmware = self._fvp.executable, build_firmware(system)
        semihosting = self._open_semihosting() if self._is_semihosted else None
        command = self._fvp.words(
            firmware.elf, self._parameters(semihosting.folder if semihosting else Path())
        )
        fvp = self._launch(
            "the FVP", command, environment=environment_for(executable), semihosting=semihosting
        )

        if semihosting:
            port = semihosting.port
        # It moves on from a busy port, so only this line tells which one it has.
        elif listening := fvp.wait_for_start_up_line(_LISTENING, self.start_timeout_s):
            port = self._open_port(int(listening[1]))
        else:
            self.check_alive(wait_s=1)
            raise DeviceError(
                f"{self.label}: the FVP did not name UART0's port in {self.start_timeout_s:g} s."
            )
        monitor = SimulatorMonitor(port, self)
        if semihosting:
            monitor.longest_poll_gap_s = 0  # its NPU runs only during a poll
        self._greet(monitor, firmware.build)
        self.system = system
        return monitor

    def _explain_ending(self, lines: list[str]) -> str:
        return cause_of_ending(lines)
