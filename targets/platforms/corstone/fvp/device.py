"""Arm's Fixed Virtual Platforms for Corstone-300 and Corstone-320."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor.system import System

from ..simulator import SimulatorDevice
from ..systems import CORSTONE_300, CORSTONE_320_FVP, CORSTONE_320_OLD_FVP, subsystem_with
from .install import (
    HOW_TO_GET_AN_FVP,
    Description,
    cause_of_ending,
    describe,
    environment_for,
    executable_names,
    find_fvp,
)

if TYPE_CHECKING:
    from hilt.targets.monitor.monitor import Monitor

    from ..keys import FvpEntry

_TERMINALS = (0, 1, 2, 5)
_LISTENING = rb"telnetterminal0: Listening for serial connection on port (\d+)\s"
_OVERRUN_MODE = "uart0.rx_overrun_mode"
_STOP_BEFORE_AN_OVERRUN = 1
_FOLDER = "cpu0.semihosting-cwd"


class FvpDevice(SimulatorDevice):
    def __init__(self, label: str, npu: Npu, entry: "FvpEntry") -> None:
        super().__init__(label, entry)
        self._npu, self._entry, self._is_320 = npu, entry, subsystem_with(npu).board == "mps4"
        self._board = "mps4_board." if self._is_320 else "mps3_board."
        self._subsystem = "mps4_board.subsystem." if self._is_320 else ""
        self.system = self._linked(CORSTONE_320_FVP if self._is_320 else CORSTONE_300)
        self.counts_cycles = entry.count_cycles and not any(
            name.endswith("ethosu.extra_args") and "--fast" in str(value)
            for name, value in entry.parameters.items()
        )

    def examine(self) -> str:
        """Its version. A ConfigError names each parameter that it would be given and does not list."""
        version, listed = self._description.version, self._description.parameters
        name = f"Fast Models {'.'.join(map(str, version))}" if version else "an FVP that names no version"
        if not listed:
            return f"{name}, which lists no parameters"
        missing = self._parameters(Path()).keys() - listed
        problems = []
        if own := missing - self._entry.parameters.keys():
            only_semihosting = all("semihosting" in each for each in own)
            cure = 'set link = "uart" in the lab file' if only_semihosting else "is it the right FVP?"
            problems.append(f"lacks {_listed(own)}, which hilt sets for an {self._npu.name}; {cure}")
        if given := missing - own:
            problems.append(f"lacks {_listed(given)}; correct the lab file's `parameters`")
        if problems:
            raise ConfigError("\n      ".join(f"{name} {problem}" for problem in problems))
        return f"{name}, which has all the parameters that it is given"

    @property
    def _executable(self) -> Path:
        if executable := find_fvp(self._npu, self._entry):
            return executable
        raise ConfigError(f"{self.label} needs {executable_names(self._npu)[0]}. {HOW_TO_GET_AN_FVP}")

    @cached_property
    def _description(self) -> Description:
        return describe(self._executable)

    def _parameters(self, folder: Path) -> dict[str, str | int]:
        board, subsystem, entry = self._board, self._subsystem, self._entry
        values: dict[str, str | int] = {
            f"{subsystem}ethosu.num_macs": self._npu.macs,
            f"{board}visualisation.disable-visualisation": 1,
            **{f"{board}telnetterminal{number}.start_telnet": 0 for number in _TERMINALS},
        }
        if self._is_320:
            values["vis_hdlcd.disable_visualisation"] = 1
        if not entry.count_cycles:
            values[f"{subsystem}ethosu.extra_args"] = "--fast"
        if self._is_semihosted:
            if subsystem + _FOLDER in entry.parameters:
                raise ConfigError(
                    f"{self.label}: hilt gives the firmware a private folder, so remove "
                    f"{subsystem}{_FOLDER} from the lab file's `parameters`."
                )
            values |= {f"{subsystem}cpu0.semihosting-enable": 1, subsystem + _FOLDER: str(folder)}
        else:
            values[f"{board}telnetterminal0.mode"] = "raw"
            values[f"{board}uart0.shutdown_on_eot"] = 0  # tensors hold 0x04 too
            # Nothing shows whether a Corstone-320 has this before 11.32.
            if not self._is_320 or board + _OVERRUN_MODE in self._description.parameters:
                values[board + _OVERRUN_MODE] = _STOP_BEFORE_AN_OVERRUN
        return values | entry.parameters

    def _possible_systems(self) -> list[System]:
        """UART0 of the Corstone-320 moved between 11.27 and 11.30, and the wrong address is just silent."""
        if self._is_semihosted or not self._is_320:
            return [self.system]
        version = self._description.version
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

        executable, firmware = self._executable, build_firmware(system)
        semihosting = self._open_semihosting() if self._is_semihosted else None
        command = [str(executable), "-a", str(firmware.elf)]
        for name, value in self._parameters(semihosting.folder if semihosting else Path()).items():
            command += ["-C", f"{name}={value}"]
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


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
