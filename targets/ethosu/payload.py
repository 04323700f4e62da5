"""The driver payload: the "COP1" container that names an NPU and holds its command stream."""

import struct
from dataclasses import dataclass

from hilt.passes.base.errors import ToolError

from .npu import Npu

_CONFIG, _STREAM, _NO_OP = 1, 2, 5
_STREAM_VERSION, _PORT_COUNTS, _CUSTOM_DMA = 0xF0, 0x700, 1 << 27
_FAMILIES = {0: "u55", 1: "u65", 2: "u85"}


class StreamError(ToolError):
    """A payload or command stream that is damaged, or asks for something that cannot be done."""


@dataclass(frozen=True)
class Payload:
    npu: Npu | None
    """What the stream was compiled for. Hand-written payloads may leave that out."""

    stream: bytes
    config: int = 0
    identifier: int = 0
    """What the compiler expects in the NPU's CONFIG and ID registers."""

    def misfit(self, config: int, identifier: int) -> str | None:
        """Why Arm's driver would not give the stream to the NPU that has these registers."""
        if self.npu is None:
            return None
        found = npu_of(config)
        if found != self.npu:
            what = f"an {found.name}" if found and config else "no Ethos-U"
            cure = "correct the device's platform, which names the NPU, as in corstone-300-u55-256"
            return f"the program is for an {self.npu.name}, but it has {what} (CONFIG {config:#010x}); {cure}"
        compared = _STREAM_VERSION | (_PORT_COUNTS if found.family == "u85" else 0)
        differs = (config ^ self.config) & compared or self.config & ~config & _CUSTOM_DMA
        # The architecture's major version must be the same, and its minor one no older.
        if differs or identifier >> 28 != self.identifier >> 28 or identifier >> 20 < self.identifier >> 20:
            return (
                f"the program is for CONFIG {self.config:#010x} and ID {self.identifier:#010x}, but its "
                f"NPU has {config:#010x} and {identifier:#010x}; compile with a Vela that supports this NPU"
            )
        return None


def npu_of(config: int) -> Npu | None:
    """The NPU that a CONFIG register describes."""
    family = _FAMILIES.get(config >> 28)
    return Npu(family, 1 << (config & 0xF)) if family else None


def parse_payload(data: bytes) -> Payload:
    if data[:4] != b"COP1":
        raise StreamError(
            f"the driver payload starts with {data[:4]!r}, not b'COP1'; "
            "compile with Vela's default --cop-format and without --separate-io-regions"
        )
    npu, config, identifier, at = None, 0, 0, 4
    while at + 4 <= len(data):
        action, high, low = struct.unpack_from("<BBH", data, at)
        size = {_CONFIG: 8, _STREAM: 4 * (high << 16 | low), _NO_OP: 0}.get(action)
        if size is None:
            raise StreamError(f"the driver payload has the unknown action {action} at offset {at}")
        body = data[at + 4 : at + 4 + size]
        if len(body) < size:
            raise StreamError(
                f"the driver payload is truncated: the action at offset {at} has {len(body)} of {size} bytes"
            )
        if action == _STREAM:
            return Payload(npu, body, config, identifier)
        if action == _CONFIG:
            config, identifier = struct.unpack("<II", body)
            if (npu := npu_of(config)) is None:
                raise StreamError(f"the driver payload is for an unknown NPU (product {config >> 28})")
        at += 4 + size
    raise StreamError("the driver payload ends before its command stream")
