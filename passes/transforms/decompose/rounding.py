"""Rounding and division in float32, to the last bit, from TOSA's addition and multiplication."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import scalar_of

_PRECISION = 24
_NO_FRACTION = 1.5 * 2**23
"""A float32 of about this size has no bits left for a fraction."""


def leading_bits(b: Builder, x: ir.Value, count: int) -> ir.Value:
    """`x` rounded to `count` significant bits, ties to even: Veltkamp's splitting."""
    spread = b("Mul", x, 2.0 ** (_PRECISION - count) + 1)
    return b("Sub", spread, b("Sub", spread, x))


def quotient(b: Builder, x: ir.Value, y: ir.Value, limit: float) -> ir.Value:
    """x / y as a division rounds it, if it is within `limit`. x * (1 / y) can miss a tie."""
    reciprocal = b("Reciprocal", y)
    estimate = b("Mul", x, reciprocal)
    if (divisor := scalar_of(y)) is not None and abs(math.frexp(divisor)[0]) == 0.5:
        return estimate
    estimate = b("Clip", estimate, -limit, limit)
    return b("Add", estimate, b("Mul", less_product(b, x, estimate, y), reciprocal))


def less_product(b: Builder, x: ir.Value, estimate: ir.Value, y: ir.Value) -> ir.Value:
    """x - estimate * y, for a product near x. That is exact because the products of halves are (Dekker)."""
    divisor_halves = _halves(b, y)
    for half in _halves(b, estimate):
        for other in divisor_halves:
            x = b("Sub", x, b("Mul", half, other))
    return x


def _halves(b: Builder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    high = leading_bits(b, x, _PRECISION // 2)
    return high, b("Sub", x, high)


def whole(b: Builder, x: ir.Value) -> ir.Value:
    """The nearest whole number, ties to even, saturated at 2**22."""
    return b("Sub", b("Add", b("Clip", x, -(2**22), 2**22), _NO_FRACTION), _NO_FRACTION)


def saturated(b: Builder, x: ir.Value, dtype: np.dtype[Any]) -> ir.Value:
    limits = np.iinfo(dtype)
    return b.cast(b("Clip", x, limits.min, limits.max), dtype)
