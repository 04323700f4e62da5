"""Multiplying by a fixed-point scale, with the NPU's three rounding modes."""

from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from .registers import Fault, Registers

_EXACT_UP_TO = {np.float64: 1 << 53, np.int64: 3 << 61}
"""The latter leaves room for a zero point."""


class Rounding(IntEnum):
    DOUBLE = 0
    """As if rounded first at bit 31, ties up, and then at the last bit, ties away from zero."""

    TRUNCATE = 1
    """Towards zero."""

    NATURAL = 2
    """To the nearest, ties up."""


def rounding_of(registers: Registers, precision: str) -> Rounding:
    mode = registers.field(precision, 14, 2)
    if mode > max(Rounding):
        raise Fault(f"{precision} has the unknown rounding mode {mode}")
    return Rounding(mode)


def scale_of(registers: Registers, name: str) -> tuple[int, int]:
    """The multiplier and shift in OFM_SCALE or OPA_SCALE."""
    return registers.field(name, 0, 32), registers.field(name, 32, 6)


def magnitude(values: Array | int) -> int:
    return abs(values) if isinstance(values, int) else max(int(values.max()), -int(values.min()))


class Scale:
    """(values + bias) * multiplier / 2**shift, rounded. Multiplier, shift and bias broadcast."""

    def __init__(
        self, multiplier: Array | int, shift: Array | int, rounding: Rounding, bias: Array | int = 0
    ) -> None:
        self._terms = multiplier, shift, rounding, bias
        # Rounding adds less than 2**shift to the product.
        unit, factor, offset = 1 << magnitude(shift), max(1, magnitude(multiplier)), magnitude(bias)
        self._limits = {dtype: (most - unit) // factor - offset for dtype, most in _EXACT_UP_TO.items()}
        """Each type scales values of a smaller magnitude exactly."""

        self._steps: dict[type, _Steps] = {}

    def apply(self, values: Array, bound: int = 1 << 63) -> Array:
        """May overwrite `values`. A `bound` on their magnitude saves looking for it.

        Values and results are whole numbers. Integers give int64; floats give float64 where that is exact.
        """
        for dtype in (np.float64, np.int64) if values.dtype.kind == "f" else (np.int64,):
            if bound < self._limits[dtype] or magnitude(values) < self._limits[dtype]:
                return self._apply_as(dtype, values)
        # A 40-bit sum times a 32-bit multiplier outgrows int64. That is rare, so Python's integers do it.
        result = self._apply_as(object, values.astype(np.int64))
        return np.asarray(np.clip(result, -(1 << 62), 1 << 62), np.int64)

    def _apply_as(self, dtype: type[Any], values: Array) -> Array:
        if dtype not in self._steps:
            self._steps[dtype] = _Steps(*self._terms, dtype)
        return self._steps[dtype].apply(values.astype(dtype, copy=False))


@lru_cache(256)
def uniform_scale(multiplier: int, shift: int, rounding: Rounding) -> Scale:
    """One for all channels. Vela cuts a layer into many operations, which share it."""
    return Scale(multiplier, shift, rounding)


class _Steps:
    """Every mode adds an offset to the product and rounds down. Some add more to a negative product."""

    def __init__(
        self, multiplier: Array | int, shift: Array | int, rounding: Rounding, bias: Array | int, dtype: type
    ) -> None:
        integer = object if dtype is object else np.int64
        multiplier, shift, bias = (np.array(term, integer, ndmin=1) for term in (multiplier, shift, bias))
        unit = np.ones_like(shift) << shift
        if rounding == Rounding.TRUNCATE:
            offset, if_negative = np.zeros_like(unit), unit - 1
        else:
            nudge = np.where((shift > 31) & (rounding == Rounding.DOUBLE), 1 << 30, 0).astype(integer)
            offset, if_negative = (unit >> 1) + nudge, -2 * nudge

        # Floats take the shift into the other terms, which changes only their exponents.
        self._shift: Array | None = None if dtype is np.float64 else shift
        weight = 1 / unit if self._shift is None else 1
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
