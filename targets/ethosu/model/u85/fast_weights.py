"""The U85's fast weight format: a header, and then plain bytes or indices into a palette."""

import numpy as np

from hilt.passes.base.program import Array

from ..registers import Fault, signed

_HEADER_BYTES = 32
_RAW, _SMALL_PALETTE = 1, 2
_OFFSET_BIT, _PALETTE_BIT, _ENTRY_BITS = 104, 112, 9


def decode_fast(stream: bytes) -> Array:
    if len(stream) < _HEADER_BYTES:
        raise Fault(f"its fast weight stream has {len(stream)} bytes, too few for a header")
    header, body = (
        int.from_bytes(stream[:_HEADER_BYTES], "little"),
        np.frombuffer(stream, np.uint8)[_HEADER_BYTES:],
    )
    if header & _RAW:
        offset = signed(header >> _OFFSET_BIT, 8)
        return body.view(np.int8).astype(np.int16) - offset if offset else body.view(np.int8)
    # Each entry is a magnitude above a sign bit.
    entries = [header >> _PALETTE_BIT + _ENTRY_BITS * index & 0x1FF for index in range(16)]
    palette = np.array([-(entry >> 1) if entry & 1 else entry >> 1 for entry in entries], np.int16)
    bits = 2 if header & _SMALL_PALETTE else 4
    return np.ravel(palette.take(body[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1))
