"""Lowerings of the ops that divide by a norm over the last axis."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.base.storage import FP32, INT8, INT16, Grid
from hilt.passes.graph.helpers import attribute

from .fixed_point import centred, to_grid
from .ops import Ops
from .reciprocals import mantissas, reciprocal_root, scale_rows
from .tensor import Tensor

_LONG_ROW = 4096
_FEWEST_PARTS = 16
_UNIT = Grid(INT16, 1 / 32767, 0)


def _over_norm(t: Ops, x: Tensor, weight: float, epsilon: float, floor: float) -> Tensor:
    single = t.cast(x, FP32)
    squares = t.reduce("REDUCE_SUM", t.elementwise("MUL", single, single), [x.rank - 1])
    factor = t.unary("RSQRT", t.elementwise("ADD", t.elementwise("MUL", squares, weight), epsilon))
    if floor:
        factor = t.elementwise("MINIMUM", factor, 1 / floor)
    return t.cast(t.elementwise("MUL", single, factor), x.dtype)


def normalize_floats(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    return _over_norm(t, x, *(attribute(node, name) for name in ("weight", "epsilon", "floor")))


def rms_norm(t: Ops, node: ir.Node, x: Tensor, gamma: Tensor) -> Tensor:
    return t.elementwise("MUL", _over_norm(t, x, 1 / x.shape[-1], attribute(node, "epsilon"), 0), gamma)


def _sum_of_squares(t: Ops, x: Tensor, shift: int) -> Tensor:
    """In units of 2**shift. Beside an outlier that is more than most squares, so long rows go in parts."""
    length, last, later = x.shape[-1], x.rank - 1, 0
    if length > _LONG_ROW and shift:
        parts = max(count for count in range(1, math.isqrt(length) + 1) if length % count == 0)
        if parts < _FEWEST_PARTS:
            parts = math.isqrt(length)
            x = t.pad(x, [*[(0, 0)] * last, (0, -length % parts)])
        later = min(parts.bit_length() - 2, shift)
    if not later:
        return t.reduce("REDUCE_SUM", t.elementwise("MUL", centred(t, x), centred(t, x), shift=shift), [last])
    rows, short = x.shape[:-1], t.reshape(x, (math.prod(x.shape[:-1]) * parts, x.shape[-1] // parts))
    sums = t.shift_right(_sum_of_squares(t, short, shift - later), later, rounded=True)
    return t.reduce("REDUCE_SUM", t.reshape(sums, (*rows, parts)), [last])


def normalize_integers(t: Ops, node: ir.Node, grid: Grid, x: Tensor) -> Tensor:
    return _normalized(t, x, grid, *(attribute(node, name) for name in ("weight", "epsilon", "floor")))


def cosine(t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor) -> Tensor:
    floor, shape = attribute(node, "floor"), (*x.shape[:-1], 1)

    def sums(a: Tensor, b: Tensor) -> Tensor:
        return t.reduce("REDUCE_SUM", t.elementwise("MUL", centred(t, a), centred(t, b)), [x.rank - 1])

    if not (x.dtype == y.dtype == INT8 and floor <= min(x.scale, y.scale) and grid.scale > 2**-24):
        # The products of two unit vectors add up to 1 at most, so they need no shift.
        units = (_normalized(t, each, _UNIT, 1, 0, floor) for each in (x, y))
        return to_grid(t, sums(*units), _UNIT.scale**2, grid)
    # The three sums are exact, and only a row of zeros is shorter than the floor.
    roots = [reciprocal_root(t, t.elementwise("MAXIMUM", t.row_figures(sums(v, v)), 1), 1) for v in (x, y)]
    # No product is larger than those of the norms, so it has room for the shifts that filled their 31 bits.
    shift = t.elementwise("ADD", roots[0].exponent, roots[1].exponent)
    product = t.elementwise("LOGICAL_LEFT_SHIFT", t.row_figures(sums(x, y)), shift)
    factor = t.elementwise("MUL", *(mantissas(t, each, 32767) for each in roots))
    return t.reshape(to_grid(t, t.elementwise("MUL", product, factor, shift=31), 4 / 32767**2, grid), shape)


def _normalized(t: Ops, x: Tensor, grid: Grid, weight: float, epsilon: float, floor: float) -> Tensor:
    """The sum of squares stays in 32 bits, and its root is taken of its leading bits.

    No range is calibrated for the norm, so short, long and zero vectors are all equally accurate.
    """
    # In squared steps of x.
    epsilon, floor = (real / weight / x.scale**2 for real in (epsilon, floor**2))
    limits = np.iinfo(x.dtype)
    largest = x.shape[-1] * max(limits.max - x.zero_point, x.zero_point - limits.min) ** 2
    # The sum counts in units of 2**-spare squared steps, which fills 30 bits at most.
    spare = 30 - math.ceil(math.log2(max(largest + epsilon, floor)))

    shift = min(max(-spare, 0), t.longest_product_shift)
    total = t.row_figures(_sum_of_squares(t, x, shift))
    if spare > 0:
        total = t.elementwise("LOGICAL_LEFT_SHIFT", total, spare)
    if offset := round(math.ldexp(epsilon, spare)):
        total = t.elementwise("ADD", total, offset)
    if offset < (least := max(round(math.ldexp(floor, spare)), 1)):
        total = t.elementwise("MAXIMUM", total, least)

    factor = reciprocal_root(t, total, max(offset, least))
    # No value is longer than its row.
    bits = math.ceil(15 - spare / 2)
    return scale_rows(t, x, factor, (*x.shape[:-1], 1), 2 ** (spare / 2) / math.sqrt(weight), grid, bits)
