"""Arm's Fixed Virtual Platforms for Corstone-300 and Corstone-320."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.errors import ConfigError

from ..errors import DeviceError
from ..ethosu.npu import Npu
from .process_device import SimulatorDevice, named_executable
from .systems import CORSTONE_300, CORSTONE_320_FVP

if TYPE_CHECKING:
    from ..lab_entries import FvpEntry
    from .monitor import Monitor

HOW_TO_GET_AN_FVP = (
    "Download the Corstone FVP from https://developer.arm.com/downloads/-/arm-ecosystem-fvps, run its "
    "installer, which asks you to accept Arm's licence, and put its models/Linux64* folder on PATH or set "
    "`executable` in the lab file"
)

_MODELS = {
    "u55": "Corstone_SSE-300_Ethos-U55",
    "u65": "Corstone_SSE-300_Ethos-U65",
    "u85": "Corstone_SSE-320",
}
_TERMINALS = (0, 1, 2, 5)
_LISTENING = rb"telnetterminal0: Listening for serial connection on port (\d+)\s"
_LIMIT_REACHED = "has been exceeded"


def executable_names(npu: Npu) -> list[str]:
    """Older builds from Arm Virtual Hardware start with VHT."""
    return [f"{prefix}_{_MODELS[npu.family]}" for prefix in ("FVP", "VHT")]


def find_fvp(npu: Npu, entry: "FvpEntry") -> Path | None:
    """The lab file's executable, or else the first on PATH or in a usual install folder."""
    if entry.executable:
        return named_executable(entry.executable, "FVP")
    for search_path in (None, os.pathsep.join(map(str, _install_folders()))):
        for name in executable_names(npu):
            if found := shutil.which(name, path=search_path):
                return Path(found).absolute()
    return None


def _install_folders() -> Iterator[Path]:
    for parent in (os.path.expanduser("~"), "/usr/local", "/opt"):  # noqa: PTH111  (Path.home may raise)
        yield from sorted(Path(parent).glob("FVP_Corstone_SSE-3*/models/Linux64*"), reverse=True)
    yield Path("/opt/VHT")


def _parameters(npu: Npu, entry: "FvpEntry") -> dict[str, str | int]:
    is_320 = npu.family == "u85"
    board, subsystem = ("mps4_board.", "mps4_board.subsystem.") if is_320 else ("mps3_board.", "")
    values: dict[str, str | int] = {
        f"{subsystem}ethosu.num_macs": npu.macs,
        f"{board}visualisation.disable-visualisation": 1,
        **{f"{board}telnetterminal{number}.start_telnet": 0 for number in _TERMINALS},
        f"{board}telnetterminal0.mode": "raw",
        f"{board}uart0.shutdown_on_eot": 0,  # tensors hold 0x04 too
    }
    if is_320:
        values["vis_hdlcd.disable_visualisation"] = 1
    else:
        values[f"{board}uart0.rx_overrun_mode"] = 1
    if not entry.count_cycles:
        values[f"{subsystem}ethosu.extra_args"] = "--fast"
    return values | entry.parameters


def _environment(executable: Path) -> dict[str, str]:
    """The Corstone-320 FVP needs the libpython that its package ships, two folders above it."""
    environment = dict(os.environ)
    libraries = executable.resolve().parent.parent.parent / "python" / "lib"
    if any(libraries.glob("libpython*")):
        folders = [str(libraries), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return environment


class FvpDevice(SimulatorDevice):
    def __init__(self, label: str, npu: Npu, entry: "FvpEntry") -> None:
        super().__init__(label, entry.redactor)
        self.system = CORSTONE_320_FVP if npu.family == "u85" else CORSTONE_300
        self._npu, self._entry = npu, entry
        self._parameters = _parameters(npu, entry)
        self.counts_cycles = entry.count_cycles and not any(
            name.endswith("ethosu.extra_args") and "--fast" in str(value)
            for name, value in self._parameters.items()
        )

    def _start(self) -> "Monitor":
        from .firmware.build import build_firmware
        from .process_monitor import SimulatorMonitor

        executable = find_fvp(self._npu, self._entry)
        if executable is None:
            raise ConfigError(f"{self.label} needs {executable_names(self._npu)[0]}. {HOW_TO_GET_AN_FVP}")
        firmware = build_firmware(self.system)
        command = [str(executable), "-a", str(firmware.elf)]
        for name, value in self._parameters.items():
            command += ["-C", f"{name}={value}"]
        fvp = self._launch("the FVP", command, environment=_environment(executable))

        # It moves on from a busy port, so only this line tells which one it has.
        listening = fvp.wait_for_start_up_line(_LISTENING, self.start_timeout_s)
        if listening is None:
            self.check_alive(wait_s=1)
            raise DeviceError(
                f"{self.label}: the FVP did not name UART0's port in {self.start_timeout_s:g} s."
            )
        monitor = SimulatorMonitor(self._open_port(int(listening[1])), self)
        return self._greet(monitor, firmware.build)

    def _explain_ending(self, lines: list[str]) -> str:
        if any(_LIMIT_REACHED in line for line in lines):
            return " after it timed out at a limit of its own"
        if any("libpython" in line for line in lines):
            return "; add the python/lib folder of its package to LD_LIBRARY_PATH"
        return ""
