"""The lab keys of simulators and boards."""

from typing import Literal, Self

from pydantic import Field

from hilt.targets.lab.entries import Command, Port, SharedEntry, Text
from hilt.targets.monitor.keys import FirmwareEntry
from hilt.targets.platform import Platform
from hilt.targets.runner.keys import RunnerEntry

_HEALTH_CHECK_S = 5.0
"""For a board's NPU to do the health check. A hung one would otherwise get a model's time."""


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

    @property
    def port(self) -> str:
        return self.serial

    def for_health_check(self) -> Self:
        return self.model_copy(update={"timeout": min(self.timeout, _HEALTH_CHECK_S)})

    def without_remedies(self) -> Self:
        return self.model_copy(update=dict.fromkeys(("mcc", "drive", "flash", "power_cycle")))
