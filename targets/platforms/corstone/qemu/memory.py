"""Where things lie in the DDR of QEMU's mps3-an547, the only memory that it shares with other processes."""

from dataclasses import replace
from pathlib import Path

from ..systems import CORSTONE_300

SIZE = 2 << 30
BASE = 0x6000_0000

NPU_PAGE = 0x9000_0000
"""Beyond what the firmware lets the host write."""

_DDR = replace(CORSTONE_300.ddr, size=CORSTONE_300.ddr.size - CORSTONE_300.sram.size)
_SRAM = replace(CORSTONE_300.sram, base=_DDR.base + _DDR.size)
SYSTEM = replace(CORSTONE_300, ddr=_DDR, sram=_SRAM, npu=NPU_PAGE)
"""For placing programs. The firmware is CORSTONE_300's, and learns of the NPU's page when it is greeted."""


def offset_of(address: int) -> int:
    """Of a CPU address, in the shared file."""
    return address - BASE


def machine_arguments(elf: Path, ddr: int) -> list[str]:
    """For a QEMU without windows or a network, whose DDR is the open file with that descriptor."""
    return [
        *("-kernel", str(elf.absolute()), "-machine", "mps3-an547,memory-backend=ddr"),
        *("-object", f"memory-backend-file,id=ddr,size={SIZE},mem-path=/dev/fd/{ddr},share=on"),
        *("-nic", "none", "-display", "none", "-monitor", "none"),
    ]
