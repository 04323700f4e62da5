"""Corstone's subsystems, and their memory maps. All addresses are the secure ones."""

from dataclasses import dataclass, replace

from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor.system import Bank, System, Uart

_KIB, _MIB = 1 << 10, 1 << 20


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


@dataclass(frozen=True)
class Subsystem:
    platform: str
    board: str
    fvp: str
    """Its executable's name, after the prefix."""


_SUBSYSTEMS = {
    "u55": Subsystem("corstone-300", "mps3", "Corstone_SSE-300_Ethos-U55"),
    "u65": Subsystem("corstone-300", "mps3", "Corstone_SSE-300_Ethos-U65"),
    "u85": Subsystem("corstone-320", "mps4", "Corstone_SSE-320"),
}


def subsystem_with(npu: Npu) -> Subsystem:
    return _SUBSYSTEMS[npu.family]
