"""The scales of an operation: in a register for all channels, or with a bias for each in a stream."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hilt.passes.base.program import Array

from ..memory import Access
from ..registers import Fault, Registers
from ..scaling import Rounding, Scale, uniform_scale
from ..weights import Encoded, Streams
from .weight_order import micro_block_depth

_ROUNDINGS = (
    Rounding.DOUBLE,
    Rounding.NATURAL,
    Rounding.DOUBLE_UP,
    Rounding.SYMMETRIC,
    Rounding.TRUNCATE,
    Rounding.FLOOR,
)
_RECORDS = {
    32: np.dtype([("bias", "<i4"), ("multiplier", "<u4"), ("shift", "<u2")]),
    48: np.dtype([("bias", "<u4"), ("bias_high", "<i2"), ("multiplier", "<u2"), ("shift", "<u2")]),
}
"""By the accumulators' bits. A multiplier's top bit is not used."""

_REVERSED_CHANNELS = 3


@dataclass(frozen=True)
class ScaleRegister:
    """OFM_SCALE, IFM_SCALE or IFM2_SCALE."""

    multiplier: int
    shift: int
    rounding: Rounding
    first_bit: int

    @classmethod
    def read(cls, registers: Registers, name: str) -> "ScaleRegister":
        mode, offset = (
            registers.field(name, 45, 3 if name == "OFM_SCALE" else 1),
            registers.field(name, 38, 5),
        )
        if mode >= len(_ROUNDINGS):
            raise Fault(f"{name} has the unknown rounding mode {mode}")
        if offset > 30:
            raise Fault(f"{name} has the double-round offset {offset}, and the most is 30")
        return cls(registers.field(name, 0, 31), registers.field(name, 32, 6), _ROUNDINGS[mode], 31 - offset)

    @property
    def is_one(self) -> bool:
        return self.multiplier == 1 << self.shift

    @property
    def shift_only(self) -> "ScaleRegister":
        return replace(self, multiplier=1)

    @property
    def scale(self) -> Scale:
        return uniform_scale(self.multiplier, self.shift, self.rounding, self.first_bit)

    def apply(self, values: Array) -> Array:
        """May overwrite `values`."""
        return values if self.is_one else self.scale.apply(values)

    def rounding_like(self, multiplier: Array | int, shift: Array | int, bias: Array | int = 0) -> Scale:
        return Scale(multiplier, shift, self.rounding, bias, self.first_bit)


def channel_scales(registers: Registers, channels: int, accumulator_bits: int) -> Streams[Scale]:
    length, size = registers.field("SCALE_LENGTH", 0, 20), max(16, micro_block_depth(registers))
    sets, record = -(-channels // size), _RECORDS[accumulator_bits]
    if length < sets * size * record.itemsize:
        raise Fault(f"its scale stream has {length} bytes, too few for {channels} channels in sets of {size}")
    order = np.arange(sets * size).reshape(sets, size)
    if registers.field("OFM_PRECISION", 9, 2) == _REVERSED_CHANNELS:
        order = order[::-1]
    access = Access(registers.field("SCALE_REGION", 0, 3), registers.address("SCALE_BASE"), (length,))
    rounding = ScaleRegister.read(registers, "OFM_SCALE")
    return Streams([access], partial(_decode, accumulator_bits, order.ravel()[:channels], rounding))


def _decode(bits: int, order: Array, register: ScaleRegister, encoded: Encoded) -> Scale:
    records = np.frombuffer(encoded[0], _RECORDS[bits], len(encoded[0]) // _RECORDS[bits].itemsize)[order]
    bias = records["bias"].astype(np.int64)
    if bits == 48:
        bias |= records["bias_high"].astype(np.int64) << 32
    multipliers = records["multiplier"] & (1 << 63 - bits) - 1
    return register.rounding_like(multipliers, records["shift"] & 63, bias)
