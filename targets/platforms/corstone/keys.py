"""The lab keys of simulators and boards."""

from typing import Annotated, Literal, Self

from pydantic import Field

from hilt.targets.ethosu.platform import EthosUPlatform
from hilt.targets.lab.entries import ACQUIRED, Command, Port, SharedEntry, Text
from hilt.targets.lab.redaction import without_password
from hilt.targets.monitor.keys import FirmwareEntry
from hilt.targets.monitor.system import DEFAULT_BAUD
from hilt.targets.platform import Platform
from hilt.targets.runner.keys import RunnerEntry

from .systems import CORSTONE_300, CORSTONE_320_MPS4, subsystem_with

_HEALTH_CHECK_S = 5.0
"""For a board's NPU to do the health check. A hung one would otherwise get a model's time."""

_LEAST_DIVISOR, _BAUD_ERROR = 16, 0.02


class SimulatorEntry(RunnerEntry):
    executable: Text | None = None
    link: Literal["semihosting", "uart"] = "semihosting"

    def problem(self, platform: Platform) -> str | None:
        if self.runner and "link" in self.model_fields_set:
            return "link: only hilt's own firmware has one; remove it, or `firmware` and `runner`"
        return super().problem(platform)


class QemuEntry(SimulatorEntry):
    engine: Literal["qemu"]

    @property
    def other_engine(self) -> str | None:
        return self.runner and f"{__package__}.qemu.runner:QemuRunner"


class FvpEntry(SimulatorEntry):
    engine: Literal["fvp"]
    count_cycles: bool = False
    parameters: dict[str, str | int] = Field(default_factory=dict)
    """Passed with -C, after hilt's own."""

    @property
    def other_engine(self) -> str | None:
        return self.runner and f"{__package__}.fvp.runner:FvpRunner"

    def _options(self) -> list[object]:
        return list(self.parameters.values())


class BoardEntry(FirmwareEntry, SharedEntry):
    engine: Literal["board"]
    serial: Port
    """UART0."""

    baud: Annotated[int, Field(ge=1200, le=12_000_000)] = DEFAULT_BAUD
    mcc: Port | None = None
    drive: Text | None = None
    images: Text | None = None
    """The `images.txt` to write, relative to the drive, where it has several."""

    flash: Command | None = None
    """Instead of the drive. `{elf}` and `{bin}` in an argument stand for the firmware's files."""

    power_cycle: Command | None = None
    mount: Command | None = None
    unmount: Command | None = None
    """Run before and after a write to the drive."""

    board_serial: Text | None = None
    fpga_image: Text | None = None
    """For a validation's report."""

    @property
    def port(self) -> str:
        return without_password(self.as_acquired(self.serial))

    def problem(self, platform: Platform) -> str | None:
        if ACQUIRED in self.serial and not self.acquire:
            return f"serial: {ACQUIRED} stands for what `acquire` prints, and there is no such command"
        if self.firmware and self.drive:
            return "drive: hilt puts only its own image on a drive; load `firmware` with a `flash` command"
        return self._baud_problem(platform) or super().problem(platform)

    def _baud_problem(self, platform: Platform) -> str | None:
        assert isinstance(platform, EthosUPlatform)
        uart = (CORSTONE_320_MPS4 if subsystem_with(platform.npu).board == "mps4" else CORSTONE_300).uart
        assert uart is not None
        divisor = round(uart.clock_hz / self.baud)
        is_near = divisor >= _LEAST_DIVISOR and abs(uart.clock_hz / divisor / self.baud - 1) <= _BAUD_ERROR
        if self.firmware or is_near:
            return None
        return f"baud: the board's UART cannot come within 2 % of {self.baud}; choose one such as 460800"

    def for_health_check(self) -> Self:
        return self.model_copy(update={"timeout": min(self.timeout, _HEALTH_CHECK_S)})

    def without_remedies(self) -> Self:
        return self.model_copy(update=dict.fromkeys(("mcc", "drive", "flash", "power_cycle")))
