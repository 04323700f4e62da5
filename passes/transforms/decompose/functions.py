"""Functions of one tensor that TOSA lacks. On an integer target each becomes one table."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Chebyshev, Polynomial

from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, is_float, shape_of
from hilt.passes.graph.rewrite import Rule

# atan(t) / t as a polynomial in t squared, good to float32's precision for t up to 1.
_ARCTANGENT = Chebyshev.interpolate(lambda s: np.arctan(np.sqrt(s)) / np.sqrt(s), 8, [0, 1]).convert(
    kind=Polynomial
)
# Below this, 1 + x has lost more of x than four terms of the series of log(1 + x) do.
_LOG1P_SERIES_LIMIT = 0.03


def _polynomial(b: Builder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """The constant term comes first."""
    result = b.constant(coefficients[-1], dtype_of(x))
    for coefficient in reversed(coefficients[:-1]):
        result = b("Add", b("Mul", result, x), float(coefficient))
    return result


def _log1p(b: Builder, x: ir.Value) -> ir.Value:
    """log(1 + x), for x of 0 or more."""
    series = b("Mul", x, _polynomial(b, x, [1, -1 / 2, 1 / 3, -1 / 4]))
    return b("Where", b("Greater", _LOG1P_SERIES_LIMIT, x), series, b("Log", b("Add", x, 1)))


def with_sign_of(b: Builder, magnitude: ir.Value, x: ir.Value) -> ir.Value:
    return b("Where", b("Greater", 0, x), b("Neg", magnitude), magnitude)


def _softplus(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """max(x, 0) + log(1 + exp(-|x|)), since the standard's log(1 + exp(x)) overflows."""
    return b("Add", b("Max", x, 0), _log1p(b, b("Exp", b("Neg", b("Abs", x)))))


def _celu(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """The standard's definition by Elu holds only for a positive alpha, and gives a scalar an axis."""
    alpha = attribute(node, "alpha")
    return b("Where", b("Greater", x, 0), x, b("Mul", b("Sub", b("Exp", b("Div", x, alpha)), 1), alpha))


def _sign(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    if is_float(x):
        return b("Where", b("Greater", x, 0), 1, b("Where", b("Greater", 0, x), -1, x))
    return b("Min", x if dtype_of(x).kind == "u" else b("Max", x, -1), 1)


def _round(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """A half goes to the even neighbour."""
    floor = b("Floor", x)
    fraction, half = b("Sub", x, floor), b("Mul", floor, 0.5)
    is_odd = b("Greater", half, b("Floor", half))
    up = b("Or", b("Greater", fraction, 0.5), b("And", b("Equal", fraction, 0.5), is_odd))
    return b("Where", up, b("Add", floor, 1), floor)


def _is_inf(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    positive, negative = attribute(node, "detect_positive"), attribute(node, "detect_negative")
    if positive and negative:
        return b("Equal", b("Abs", x), math.inf)
    if positive or negative:
        return b("Equal", x, math.inf if positive else -math.inf)
    return b.constant(np.zeros(shape_of(x), bool))


def _atan(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """Above 1, atan(x) = pi / 2 - atan(1 / x)."""
    size = b("Abs", x)
    t = b("Min", size, b("Reciprocal", size))
    angle = b("Mul", t, _polynomial(b, b("Mul", t, t), _ARCTANGENT.coef.tolist()))
    return with_sign_of(b, b("Where", b("Greater", size, 1), b("Sub", math.pi / 2, angle), angle), x)


def _asin(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    return b("Atan", b("Div", x, b("Sqrt", b("Mul", b("Sub", 1, x), b("Add", 1, x)))))


def _acos(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    return b("Mul", b("Atan", b("Sqrt", b("Div", b("Sub", 1, x), b("Add", 1, x)))), 2)


def _half_exponentials(b: Builder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """exp(x) / 2 and exp(-x) / 2, halved inside the exponent so as not to overflow early."""
    return b("Exp", b("Sub", x, math.log(2))), b("Exp", b("Sub", -math.log(2), x))


def _sinh(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """Near zero the two exponentials cancel, so it is a series there."""
    series = b("Mul", x, _polynomial(b, b("Mul", x, x), [1 / math.factorial(n) for n in (1, 3, 5, 7)]))
    return b("Where", b("Greater", 0.5, b("Abs", x)), series, b("Sub", *_half_exponentials(b, x)))


def _asinh(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """log(1 + x + x / (1 / x + sqrt(1 / x**2 + 1))), which neither cancels nor squares a large x."""
    size = b("Abs", x)
    inverse = b("Reciprocal", size)
    divisor = b("Add", inverse, b("Sqrt", b("Add", b("Mul", inverse, inverse), 1)))
    return with_sign_of(b, _log1p(b, b("Add", size, b("Div", size, divisor))), x)


def _acosh(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    excess = b("Sub", x, 1)
    return _log1p(b, b("Add", excess, b("Mul", b("Sqrt", excess), b("Sqrt", b("Add", x, 1)))))


def _atanh(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    size = b("Abs", x)
    ratio = b("Div", b("Mul", size, 2), b("Sub", 1, size))
    magnitude = b("Where", b("Greater", size, 1), math.nan, b("Mul", _log1p(b, ratio), 0.5))
    return with_sign_of(b, magnitude, x)


RULES: dict[str, Rule] = {
    "Acos": _acos,
    "Acosh": _acosh,
    "Asin": _asin,
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": _atanh,
    "Celu": _celu,
    "Cosh": lambda b, node, x: b("Add", *_half_exponentials(b, x)),
    "IsInf": _is_inf,
    "IsNaN": lambda b, node, x: b("Not", b("Equal", x, x)),
    "Round": _round,
    "Sign": _sign,
    "Sinh": _sinh,
    "Softplus": _softplus,
    "Tan": lambda b, node, x: b("Div", b("Sin", x), b("Cos", x)),
}
