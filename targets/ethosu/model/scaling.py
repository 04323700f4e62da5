"""Multiplying by a fixed-point scale, with the NPU's three rounding modes."""

from enum import IntEnum

import numpy as np

from hilt.passes.program import Array

from .registers import Fault, Registers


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
    return max(int(np.max(values)), -int(np.min(values)))


def scale(values: Array, multiplier: Array | int, shift: Array | int, rounding: Rounding) -> Array:
    """values * multiplier / 2**shift, rounded, as int64. Multiplier and shift broadcast."""
    if magnitude(values) * magnitude(multiplier) < 1 << 61 and np.max(shift) < 63:
        return _shift_right(values * multiplier, np.asarray(shift, np.int64), rounding)
    # A 40-bit sum times a 32-bit multiplier outgrows int64. That is rare, so Python's integers do it.
    product = values.astype(object) * np.asarray(multiplier).astype(object)
    result = _shift_right(product, np.asarray(shift).astype(object), rounding)
    return np.asarray(np.clip(result, -(1 << 62), 1 << 62), np.int64)


def _shift_right(product: Array, shift: Array, rounding: Rounding) -> Array:
    """Overwrites `product`."""
    one: Array = np.ones_like(shift)
    if rounding == Rounding.TRUNCATE:
        product += (product < 0).astype(product.dtype) * ((one << shift) - 1)
    elif rounding == Rounding.DOUBLE and np.any(shift > 31):
        nudge = np.where(shift > 31, one << 30, 0)
        half = one << shift >> 1
        product += np.where(product < 0, half - nudge, half + nudge)
    else:
        product += one << shift >> 1
    product >>= shift
    return product
