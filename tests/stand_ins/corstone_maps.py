"""The stand-ins' memory maps, typed from Arm's sources and not from hilt's. All addresses are secure ones.

Memories: the linker scripts of Arm's core platform and ExecuTorch, and Arm Virtual Hardware's
sse320_memmap_s.h. Peripherals: the evaluation kit's CMake files, and Arm Virtual Hardware's board layers.
"""

from dataclasses import dataclass, replace

KIB, MIB = 1024, 1024 * 1024


@dataclass(frozen=True)
class Corstone:
    memories: dict
    """By name, its base and size. The CPU starts from the vector table at the base of "boot"."""

    npu: int
    uart0: int
    uart_clock_hz: int | None = None
    """A board's, whose wire has a baud rate. An FVP's terminal takes any."""

    stubs: tuple = ()
    """Pages that keep what is written and do nothing else."""

    baud: int = 115_200
    """That of the wire's other end."""


FVP_300 = Corstone(
    {
        "boot": (0x1000_0000, 512 * KIB),
        "dtcm": (0x3000_0000, 512 * KIB),
        "sram": (0x3100_0000, 2 * MIB),
        "ddr": (0x7000_0000, 256 * MIB),
    },
    npu=0x5810_2000,
    uart0=0x5930_3000,
)
FVP_320_11_27 = Corstone(
    {
        "boot": (0x1100_0000, 128 * KIB),
        "dtcm": (0x3000_0000, 32 * KIB),
        "sram": (0x3100_0000, 4 * MIB),
        "ddr": (0x7000_0000, 256 * MIB),
    },
    npu=0x5000_4000,
    uart0=0x5820_3000,
)
FVP_320_11_32 = replace(FVP_320_11_27, uart0=0x5930_3000, stubs=(0x5820_3000,))
MPS3_AN552 = replace(FVP_300, uart_clock_hz=25_000_000)
MPS4_FI101 = replace(FVP_320_11_27, uart0=0x5930_3000, uart_clock_hz=50_000_000)
