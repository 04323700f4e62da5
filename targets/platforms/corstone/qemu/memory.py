"""Where things lie in the DDR of QEMU's mps3-an547, the only memory that it shares with other processes."""

from dataclasses import replace

from ..systems import CORSTONE_300

SIZE = 2 << 30
_BASE = 0x6000_0000

NPU_PAGE = 0x9000_0000
"""Beyond what the firmware lets the host write."""

_DDR = replace(CORSTONE_300.ddr, size=CORSTONE_300.ddr.size - CORSTONE_300.sram.size)
_SRAM = replace(CORSTONE_300.sram, base=_DDR.base + _DDR.size)
SYSTEM = replace(CORSTONE_300, ddr=_DDR, sram=_SRAM, npu=NPU_PAGE)
"""For placing programs. The firmware is CORSTONE_300's, and learns of the NPU's page when it is greeted."""


def offset_of(address: int) -> int:
    """Of a CPU address, in the shared file."""
    return address - _BASE
