"""Lowerings of the ops that divide by a norm over the last axis."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.base.storage import FP32, Grid
from hilt.passes.graph.helpers import attribute

from .fixed_point import centred
from .ops import Ops
from .reciprocals import reciprocal_root, scale_rows
from .tensor import Tensor

_LONG_ROW = 4096
_FEWEST_PARTS = 16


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
    """The sum of squares stays in 32 bits, and its root is taken of its leading bits.

    No range is calibrated for the norm, so short, long and zero vectors are all equally accurate.
    """
    weight = attribute(node, "weight")
    # In squared steps of x.
    epsilon, floor = (
        real / weight / x.scale**2 for real in (attribute(node, "epsilon"), attribute(node, "floor") ** 2)
    )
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
