"""Whole quotients and remainders of quantized values, by a division of integers.

The operands are brought to one scale without rounding, so each jump falls where their steps put it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.storage import INT16, INT32, Grid
from hilt.passes.graph.helpers import attribute

from .fixed_point import centred, to_grid
from .ops import Ops
from .tensor import Tensor, constant

_LARGEST = 2**30
_RATIO_TOLERANCE = 2**-12


@dataclass(frozen=True)
class _Steps:
    """Numbers in int32 that count in `scale`, up to `peak` in magnitude."""

    tensor: Tensor
    scale: float
    peak: int


@dataclass(frozen=True)
class _Division:
    quotient: Tensor
    """Truncated."""

    rest: Tensor
    divisor: Tensor
    scale: float
    """Of `rest` and `divisor`."""


def _steps(t: Ops, x: Tensor) -> _Steps:
    if x.data is None:
        return _Steps(centred(t, x), x.scale, 2**15 if x.dtype == INT16 else 2**8)
    steps = x.data.astype(np.int64) - x.zero_point
    common = int(np.gcd.reduce(steps, axis=None)) or 1
    return _Steps(constant(steps // common, INT32), x.scale * common, int(np.abs(steps).max()) // common or 1)


def _times(t: Ops, x: Tensor, factor: int) -> Tensor:
    if x.data is not None:
        return constant(x.data * factor, INT32)
    return x if factor == 1 else t.elementwise("MUL", x, factor)


def _sign(t: Ops, x: Tensor) -> Tensor:
    if x.data is not None:
        return constant(np.sign(x.data), INT32)
    return t.elementwise("MINIMUM", t.elementwise("MAXIMUM", x, -1), 1)


def _without_zeros(t: Ops, steps: Tensor, stand_in: int) -> Tensor:
    if steps.data is not None:
        return constant(np.where(steps.data == 0, stand_in, steps.data), INT32)
    is_zero = t.elementwise("SUB", 1, t.unary("ABS", _sign(t, steps)))
    return t.elementwise("ADD" if stand_in > 0 else "SUB", steps, is_zero)


def _divide(t: Ops, x: Tensor, y: Tensor) -> _Division:
    """A divisor that has been rounded to 0 counts as one step, on the side of its range."""
    top, bottom = (_steps(t, each) for each in t.same_rank(x, y))
    ratio, room = top.scale / bottom.scale, _LARGEST // top.peak
    factors = Fraction(ratio).limit_denominator(max(min(_LARGEST // bottom.peak, int(room / ratio)), 1))
    if factors.numerator > room + 1 or not math.isclose(factors, ratio, rel_tol=_RATIO_TOLERANCE):
        raise Refused("the ranges of its operands are too far apart to divide them in 32 bits")
    dividend = _times(t, top.tensor, factors.numerator)
    divisor = _times(
        t, _without_zeros(t, bottom.tensor, -1 if y.zero_point == 127 else 1), factors.denominator
    )
    quotient = t.divide(dividend, divisor, top.peak * factors.numerator, factors.denominator)
    rest = t.elementwise("SUB", dividend, t.elementwise("MUL", quotient, divisor))
    return _Division(quotient, rest, divisor, top.scale / factors.numerator)


def _correction(t: Ops, division: _Division, *, up: bool) -> Tensor:
    """From the truncated quotient to its floor or ceiling."""
    side = t.elementwise("MUL", _sign(t, division.rest), _sign(t, division.divisor))
    return t.elementwise("MAXIMUM" if up else "MINIMUM", side, 0)


def _saturated(t: Ops, x: Tensor, scale: float, grid: Grid) -> Tensor:
    """A RESCALE is undefined for values far beyond its result's range."""
    limit = min(math.ceil(2**16 * grid.scale / scale), _LARGEST)
    return to_grid(t, t.elementwise("MAXIMUM", t.elementwise("MINIMUM", x, limit), -limit), scale, grid)


def _whole_quotient(t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor | None = None) -> Tensor:
    division = _divide(t, x, y or constant(1, INT16))
    correction = _correction(t, division, up=node.op_type == "Ceil" or bool(attribute(node, "up")))
    return _saturated(t, t.elementwise("ADD", division.quotient, correction), 1.0, grid)


def _remainder(t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor) -> Tensor:
    division = _divide(t, x, y)
    rest = division.rest
    if node.op_type == "FloorMod":
        rest = t.elementwise(
            "SUB", rest, t.elementwise("MUL", _correction(t, division, up=False), division.divisor)
        )
    return _saturated(t, rest, division.scale, grid)


LOWERINGS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("Ceil", "Floor", "hilt.FloorDiv", "hilt.RoundedDiv"), _whole_quotient),
    **dict.fromkeys(("Mod", "hilt.FloorMod"), _remainder),
}
