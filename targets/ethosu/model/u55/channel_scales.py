"""The bias-and-scale streams of an operation, one per core."""

from functools import partial

import numpy as np

from hilt.passes.base.program import Array

from ..registers import Fault, Registers
from ..scaling import Rounding, Scale
from ..weights import Encoded, Streams
from .scale_registers import rounding_of
from .weight_order import streams

_RECORD = np.dtype([("bias_low", "<u4"), ("bias_high", "i1"), ("multiplier", "<u4"), ("shift", "u1")])
"""Ten bytes per output channel: a signed 40-bit bias, a 32-bit multiplier and a 6-bit shift."""


def channel_scales(registers: Registers, channels: int) -> Streams[Scale]:
    accesses = streams(registers, "SCALE", channels)
    return Streams(accesses, partial(_decode, channels, rounding_of(registers, "OFM_PRECISION")))


def _decode(channels: int, rounding: Rounding, encoded: Encoded) -> Scale:
    records: Array = np.empty(channels, _RECORD)
    for core, data in enumerate(encoded):
        share = records[core :: len(encoded)]
        if len(data) < share.nbytes:
            raise Fault(f"its scale stream has {len(data)} bytes, too few for {len(share)} channels")
        share[...] = np.frombuffer(data, _RECORD, len(share))
    bias = records["bias_high"].astype(np.int64) << 32 | records["bias_low"]
    return Scale(records["multiplier"], records["shift"] & 63, rounding, bias)
