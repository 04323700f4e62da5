"""What the firmware is built for: a memory map, and where the UART and the NPU are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bank:
    name: str
    base: int
    size: int


@dataclass(frozen=True)
class Uart:
    base: int
    clock_hz: int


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
