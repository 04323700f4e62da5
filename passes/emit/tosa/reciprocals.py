"""Division by a 32-bit sum, or by its root, with the same relative accuracy over its whole range.

A table gives the reciprocal of the sum's leading bits. The output's scale is folded into that one factor per
row, so the large tensor is multiplied once, straight to its grid.
"""

import math
from dataclasses import dataclass

import numpy as np

from hilt.passes.base.storage import INT16, Grid

from .fixed_point import centred, rescale, to_grid
from .ops import Ops
from .tables import Function, table16
from .tensor import Tensor

_LONGEST_RIGHT_SHIFT = 31
_LARGEST_GAIN = 32767**2


@dataclass(frozen=True)
class Reciprocal:
    """mantissa(leading / 2**31) * 2**exponent * scale, with a mantissa from 1/2 to 1."""

    mantissa: Function
    leading: Tensor
    """The sum, shifted to the top of 31 bits."""

    exponent: Tensor
    top: int
    """The largest exponent. The least is 0."""

    scale: float


def reciprocal(t: Ops, x: Tensor, power: int = 14) -> Reciprocal:
    """1 / x for int32 values of at least 2**power."""
    shift = t.elementwise("SUB", t.unary("CLZ", x), 1)
    leading = t.elementwise("LOGICAL_LEFT_SHIFT", x, shift)
    return Reciprocal(lambda fraction: 0.5 / np.maximum(fraction, 0.5), leading, shift, 30 - power, 2.0**-30)


def reciprocal_root(t: Ops, x: Tensor, least: int) -> Reciprocal:
    """1 / sqrt(x) for int32 values of at least `least`, which is positive."""
    half = t.shift_right(t.elementwise("SUB", t.unary("CLZ", x), 2), 1, rounded=True)
    leading = t.elementwise("LOGICAL_LEFT_SHIFT", x, t.elementwise("ADD", half, half))
    top = (31 - least.bit_length()) // 2
    return Reciprocal(
        lambda fraction: 0.5 / np.sqrt(np.maximum(fraction, 0.25)), leading, half, top, 2**-14.5
    )


def mantissas(t: Ops, of: Reciprocal, gain: float) -> Tensor:
    """In int32, times `gain`. The product that widens the table's results applies 15 bits of that."""
    multiplier = math.ceil(gain / 32767)
    index = rescale(t, t.elementwise("SUB", of.leading, 2**30), 2**-15, INT16)
    entries = table16(t, index, lambda stored: gain / multiplier * of.mantissa((stored + 32768) / 65536))
    return t.elementwise("MUL", entries, multiplier)


def scale_rows(
    t: Ops, x: Tensor, by: Reciprocal, shape: tuple[int, ...], scale: float, grid: Grid, bits: int
) -> Tensor:
    """The steps of `x`, times `by` in `shape`, times `scale`, on `grid`.

    No step count, times its row's mantissa * 2**exponent, may be much above 2**bits.
    """
    fraction, power = math.frexp(scale * by.scale / grid.scale / _LARGEST_GAIN)
    # The factors fill 30 bits at the largest exponent, and the products are then too large by this shift.
    excess = -power - by.top
    # What the product cannot shift off, the factor has to spare.
    early = min(max(excess - t.longest_product_shift, 0), _LONGEST_RIGHT_SHIFT - by.top)
    amount = t.elementwise("SUB", by.top + early, by.exponent)
    factor = t.shift_right(mantissas(t, by, fraction * _LARGEST_GAIN), amount, rounded=True)

    # The product must fit 32 bits, however fine the grid. A shift of 16 is enough for any int16.
    safe = min(bits - by.top - early, 16)
    shift = min(max(excess - early, safe, 0), t.longest_product_shift)
    steps = t.wide_operand(centred(t, x), x.dtype)
    product = t.elementwise("MUL", steps, t.reshape(factor, shape), shift=shift)
    # Mostly nothing is left to shift, so that the result is rounded only once.
    left = min(shift + early - excess, 16)
    if bits - by.top - excess >= -1:
        # A grid can be so fine, such as that of one rare class, that the RESCALE would be undefined.
        limit = 2 ** min(16 - left, 30)
        product = t.elementwise("MAXIMUM", t.elementwise("MINIMUM", product, limit), -limit)
    return to_grid(t, product, math.ldexp(grid.scale, left), grid)
