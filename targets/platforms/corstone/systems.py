"""The memory maps that firmware is built for. All addresses are the secure ones."""

from dataclasses import dataclass, replace

_KIB, _MIB = 1 << 10, 1 << 20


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


_DDR = Bank("DDR", 0x7000_0000, 256 * _MIB)

# AN547 has 4 MiB of SRAM; the FVP and AN552 have 2.
CORSTONE_300 = System(
    name="corstone-300",
    code=Bank("ITCM", 0x1000_0000, 512 * _KIB),
    data=Bank("DTCM", 0x3000_0000, 512 * _KIB),
    uart=Uart(0x5930_3000, 25_000_000),
    npu=0x5810_2000,
    sram=Bank("SRAM", 0x3100_0000, 2 * _MIB),
    ddr=_DDR,
)
CORSTONE_320_FVP = System(
    name="corstone-320-fvp",
    code=Bank("boot ROM", 0x1100_0000, 64 * _KIB),
    data=Bank("DTCM", 0x3000_0000, 32 * _KIB),
    uart=Uart(0x5930_3000, 25_000_000),
    npu=0x5000_4000,
    sram=Bank("SRAM", 0x3100_0000, 4 * _MIB),
    ddr=_DDR,
)
CORSTONE_320_OLD_FVP = replace(
    CORSTONE_320_FVP, name="corstone-320-fvp-11.27", uart=Uart(0x5820_3000, 25_000_000)
)
CORSTONE_320_MPS4 = replace(CORSTONE_320_FVP, name="corstone-320-mps4", uart=Uart(0x5930_3000, 50_000_000))
