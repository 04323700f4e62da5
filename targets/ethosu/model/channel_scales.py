"""The bias-and-scale streams of an operation, one per core."""

import numpy as np

from hilt.passes.base.program import Array

from .memory import Memory
from .registers import Fault, Registers
from .scaling import Scale, rounding_of
from .weights import streams

_RECORD = np.dtype([("bias_low", "<u4"), ("bias_high", "i1"), ("multiplier", "<u4"), ("shift", "u1")])
"""Ten bytes per output channel: a signed 40-bit bias, a 32-bit multiplier and a 6-bit shift."""


class ChannelScales:
    def __init__(self, registers: Registers, channels: int) -> None:
        self._streams = streams(registers, "SCALE", channels)
        self._channels = channels
        self._rounding = rounding_of(registers, "OFM_PRECISION")
        self._last: tuple[list[bytes], Scale] | None = None

    def read(self, memory: Memory) -> Scale:
        """Decoded again only if the bytes have changed."""
        encoded = [memory.read(access).tobytes() for access in self._streams]
        if self._last is None or self._last[0] != encoded:
            self._last = encoded, self._decode(encoded)
        return self._last[1]

    def _decode(self, encoded: list[bytes]) -> Scale:
        records: Array = np.empty(self._channels, _RECORD)
        for core, data in enumerate(encoded):
            share = records[core :: len(encoded)]
            if len(data) < share.nbytes:
                raise Fault(f"its scale stream has {len(data)} bytes, too few for {len(share)} channels")
            share[...] = np.frombuffer(data, _RECORD, len(share))
        bias = records["bias_high"].astype(np.int64) << 32 | records["bias_low"]
        return Scale(records["multiplier"], records["shift"] & 63, self._rounding, bias)
