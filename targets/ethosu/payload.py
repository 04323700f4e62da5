"""The driver payload: the "COP1" container that names an NPU and holds its command stream."""

import struct
from dataclasses import dataclass

from ..errors import ToolError
from .npu import Npu

_CONFIG, _STREAM, _NO_OP = 1, 2, 5
_FAMILIES = {0: "u55", 1: "u65", 2: "u85"}


class StreamError(ToolError):
    """A payload or command stream that is damaged, or asks for something that cannot be done."""


@dataclass(frozen=True)
class Payload:
    npu: Npu | None
    """What the stream was compiled for. Hand-written payloads may leave that out."""

    stream: bytes


def parse_payload(data: bytes) -> Payload:
    if data[:4] != b"COP1":
        raise StreamError(
            f"the driver payload starts with {data[:4]!r}, not b'COP1'; "
            "compile with Vela's default --cop-format and without --separate-io-regions"
        )
    npu, at = None, 4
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
            return Payload(npu, body)
        if action == _CONFIG:
            product, log2_macs = body[3] >> 4, body[0] & 0xF
            if product not in _FAMILIES:
                raise StreamError(f"the driver payload is for an unknown NPU (product {product})")
            npu = Npu(_FAMILIES[product], 1 << log2_macs)
        at += 4 + size
    raise StreamError("the driver payload ends before its command stream")
