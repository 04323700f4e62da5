"""Multiplying by a fixed-point scale, with the NPUs' rounding modes."""

from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

_EXACT_UP_TO = {np.float64: 1 << 53, np.int64: 3 << 61}
"""The latter leaves room for a zero point."""


class Rounding(Enum):
    DOUBLE = auto()
    """As if rounded first at bit 31, ties up, and then at the last bit, ties away from zero."""

    TRUNCATE = auto()
    """Towards zero."""

    NATURAL = auto()
    """To the nearest, ties up."""

    DOUBLE_UP = auto()
    """As if rounded twice, each time with ties up."""

    SYMMETRIC = auto()
    """To the nearest, ties away from zero."""

    FLOOR = auto()


def magnitude(values: Array | int) -> int:
    if isinstance(values, int):
        return abs(values)
    if values.size <= 32:  # as in a softmax, where NumPy's two calls would take several times as long
        return int(max(map(abs, values.ravel().tolist())))
    return max(int(values.max()), -int(values.min()))


def fraction_mask(shift: Array) -> Array:
    """2**shift - 1, which unlike 2**shift fits int64 at a shift of 63."""
    return np.asarray(~(np.full_like(shift, -1) << shift))


def rounding_offsets(shift: Array, rounding: Rounding, first_bit: int) -> tuple[Array, Array]:
    """Every mode adds an offset to the product and rounds down. Some add a second to a negative product."""
    fraction = fraction_mask(shift)
    offset, if_negative = fraction - (fraction >> 1), np.zeros_like(shift)
    if rounding in (Rounding.DOUBLE, Rounding.DOUBLE_UP):
        nudge = np.where(shift > first_bit, 1 << (first_bit - 1), 0).astype(shift.dtype)
        return offset + nudge, -2 * nudge if rounding == Rounding.DOUBLE else if_negative
    if rounding == Rounding.SYMMETRIC:
        return offset, -np.minimum(shift, 1)
    if rounding == Rounding.NATURAL:
        return offset, if_negative
    return np.zeros_like(shift), fraction if rounding == Rounding.TRUNCATE else if_negative


class Scale:
    """(values + bias) * multiplier / 2**shift, rounded. Multiplier, shift and bias broadcast.

    The double modes round first at `first_bit`.
    """

    def __init__(
        self,
        multiplier: Array | int,
        shift: Array | int,
        rounding: Rounding,
        bias: Array | int = 0,
        first_bit: int = 31,
    ) -> None:
        self.terms = multiplier, shift, rounding, bias, first_bit
        self.bias, self.largest_bias = bias, magnitude(bias)
        # Rounding adds less than 2**shift to the product.
        unit, factor, offset = 1 << magnitude(shift), max(1, magnitude(multiplier)), self.largest_bias
        self._limits = {dtype: (most - unit) // factor - offset for dtype, most in _EXACT_UP_TO.items()}
        """Each type scales values of a smaller magnitude exactly."""

        self._steps: dict[type, _Steps] = {}
        is_whole = isinstance(multiplier, int) and isinstance(shift, int) and multiplier == 1 << shift
        self.is_one = is_whole and not self.largest_bias

    @cached_property
    def largest_factor(self) -> float:
        return float(np.ldexp(self.terms[0], -np.asarray(self.terms[1], np.int64), dtype=np.float64).max())

    def keeps(self, bound: int) -> bool:
        """Whether no value up to that magnitude changes. On each side of 0, the change is monotonic."""
        ends = [-bound, -1, 0, bound]
        return bool(self.apply(np.array(ends), bound).tolist() == ends)

    def apply(self, values: Array, bound: int = 1 << 63) -> Array:
        """May overwrite `values`. A `bound` on their magnitude saves looking for it.

        Values and results are whole numbers. Integers give int64; floats give float64 where that is exact.
        """
        if self.is_one and values.dtype == np.int64:
            return values
        for dtype in (np.float64, np.int64) if values.dtype.kind == "f" else (np.int64,):
            if bound < self._limits[dtype] or magnitude(values) < self._limits[dtype]:
                return self._apply_as(dtype, values)
        # A wide sum times a 32-bit multiplier outgrows int64. That is rare, so Python's integers do it.
        result = self._apply_as(object, values.astype(np.int64))
        return np.asarray(np.clip(result, -(1 << 62), 1 << 62), np.int64)

    def _apply_as(self, dtype: type[Any], values: Array) -> Array:
        if dtype not in self._steps:
            self._steps[dtype] = _Steps(*self.terms, dtype)
        return self._steps[dtype].apply(values.astype(dtype, copy=False))


@lru_cache(256)
def uniform_scale(multiplier: int, shift: int, rounding: Rounding, first_bit: int = 31) -> Scale:
    """One for all channels. Vela cuts a layer into many operations, which share it."""
    return Scale(multiplier, shift, rounding, first_bit=first_bit)


def shifted_right(values: Array, counts: Array, rounding: Rounding, first_bit: int = 31) -> Array:
    """Rounded. The two broadcast, and `values` may be overwritten."""
    if counts.size == 1:
        return uniform_scale(1, counts.item(), rounding, first_bit).apply(values)
    return Scale(1, counts, rounding, first_bit=first_bit).apply(
        np.broadcast_arrays(values, counts)[0].copy()
    )


class _Steps:
    """A scale's terms in one type."""

    def __init__(
        self,
        multiplier: Array | int,
        shift: Array | int,
        rounding: Rounding,
        bias: Array | int,
        first_bit: int,
        dtype: type,
    ) -> None:
        integer = object if dtype is object else np.int64
        multiplier, shift, bias = (np.array(term, integer, ndmin=1) for term in (multiplier, shift, bias))
        offset, if_negative = rounding_offsets(shift, rounding, first_bit)

        # Floats take the shift into the other terms, which changes only their exponents.
        self._shift: Array | None = None if dtype is np.float64 else shift
        weight = np.ldexp(1.0, -shift) if self._shift is None else 1
        self._multiplier = multiplier * weight
        self._negative_below = -bias * self._multiplier
        self._offset = offset * weight - self._negative_below
        self._if_negative = if_negative * weight if if_negative.any() else None

    def apply(self, values: Array) -> Array:
        values *= self._multiplier
        if self._if_negative is not None:
            values += (values < self._negative_below) * self._if_negative
        values += self._offset
        if self._shift is None:
            return np.floor(values, out=values)
        values >>= self._shift
        return values
