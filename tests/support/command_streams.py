"""Hand-written Ethos-U command streams."""

import struct

from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from hilt.targets.ethosu.model.u85.opcodes import NAMES

STOP = struct.pack("<I", 0xFFFF0000)


def assemble(operation, parameter=0, **registers):
    stream = b""
    for name, value in registers.items():
        if (name := f"NPU_SET_{name}") in cmd0.__members__:
            stream += struct.pack("<HH", cmd0[name].value, value)
        else:
            stream += struct.pack("<HHI", cmd1[name].value | 0x4000, value >> 32, value & 0xFFFFFFFF)
    return stream + struct.pack("<HH", cmd0[f"NPU_OP_{operation}"].value, parameter) + STOP


def u85_command(name, value=0):
    """`test_u85_stream.py` holds these numbers to Vela's disassembler."""
    (code,) = (code for code, each in NAMES.items() if each == f"NPU_{name}")
    if code & 0x4000:
        return struct.pack("<HHI", code, value >> 32 & 0xFFFF, value & 0xFFFFFFFF)
    return struct.pack("<HH", code, value)


def u85_operation(operation, parameter=0, **registers):
    """Without a STOP."""
    settings = b"".join(u85_command(f"SET_{name}", value) for name, value in registers.items())
    return settings + u85_command(f"OP_{operation}", parameter)
