"""Hand-written Ethos-U command streams."""

import struct

from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

STOP = struct.pack("<I", 0xFFFF0000)


def assemble(operation, parameter=0, **registers):
    stream = b""
    for name, value in registers.items():
        if (name := f"NPU_SET_{name}") in cmd0.__members__:
            stream += struct.pack("<HH", cmd0[name].value, value)
        else:
            stream += struct.pack("<HHI", cmd1[name].value | 0x4000, value >> 32, value & 0xFFFFFFFF)
    return stream + struct.pack("<HH", cmd0[f"NPU_OP_{operation}"].value, parameter) + STOP
