"""The words of a command stream. Every family frames them alike."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..payload import StreamError
from .registers import Fault

HAS_PAYLOAD = 0x4000


@dataclass(frozen=True)
class Command:
    offset: int
    name: str
    value: int
    """The 16-bit parameter. In a two-word command it lies above the 32-bit payload."""

    def error(self, fault: Fault) -> StreamError:
        return StreamError(f"cannot run {self.name} at offset {self.offset} of the command stream: {fault}")


def commands_from(stream: bytes, at: int, names: Mapping[int, str]) -> Iterator[Command]:
    """Those from the offset `at` to before the next STOP."""
    while at + 4 <= len(stream):
        code, value = struct.unpack_from("<HH", stream, at)
        if code not in names:
            raise StreamError(f"unknown command {code:#06x} at offset {at} of the command stream")
        if names[code] == "NPU_OP_STOP":
            return
        size = 8 if code & HAS_PAYLOAD else 4
        if at + size > len(stream):
            break
        if code & HAS_PAYLOAD:
            value = value << 32 | int.from_bytes(stream[at + 4 : at + 8], "little")
        yield Command(at, names[code], value)
        at += size
    raise StreamError(f"the command stream is truncated: it ends at offset {at} without NPU_OP_STOP")
