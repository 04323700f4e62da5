"""What the firmware is built for: a memory map, and where the UART and the NPU are."""

from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_BAUD = 115_200


@dataclass(frozen=True)
class Bank:
    name: str
    base: int
    size: int


class Banks(NamedTuple):
    """Those behind the NPU's two ports, which are the host's to use."""

    sram: Bank
    ddr: Bank

    @classmethod
    def of(cls, sram: int, sram_size: int, ddr: int, ddr_size: int) -> "Banks":
        return cls(Bank("SRAM", sram, sram_size), Bank("DDR", ddr, ddr_size))


@dataclass(frozen=True)
class Uart:
    base: int
    clock_hz: int
    baud: int = DEFAULT_BAUD


@dataclass(frozen=True)
class System:
    """One firmware image runs on each."""

    name: str
    code: Bank
    """Where the CPU looks for its vector table at reset. The whole image goes there."""

    data: Bank
    uart: Uart | None
    """None if the firmware reaches the host through semihosting."""

    npu: int
    sram: Bank
    ddr: Bank
    """The NPU reaches these two, and the firmware uses neither for itself."""

    @property
    def banks(self) -> Banks:
        return Banks(self.sram, self.ddr)
