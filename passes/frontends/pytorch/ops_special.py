"""Special functions that ONNX lacks. On an integer target each becomes one table."""

from functools import cache

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

from hilt.passes.base.program import Array

from .builder import Builder, Value, maps

_KNEE, _END = 5.0, 17.0
"""Of w = -log(1 - x * x): where the tail begins, and beyond the last float32 below 1."""


def _polynomial(g: Builder, x: Value, fit: Polynomial) -> Value:
    offset, factor = fit.mapparms()
    x = g.op("Add", g.op("Mul", x, g.constant(factor)), g.constant(offset))
    result = g.constant(fit.coef[-1])
    for coefficient in fit.coef[-2::-1]:
        result = g.op("Add", g.op("Mul", result, x), g.constant(coefficient))
    return result


@cache
def _inverse_erf_fits() -> tuple[Polynomial, Polynomial]:
    """erfinv(x) / x is smooth in w, and in the tail in the root of w."""

    def ratio(w: Array) -> Array:
        x = np.sqrt(-np.expm1(-w))
        return np.asarray(torch.erfinv(torch.from_numpy(x)).numpy() / x)

    fits = (
        Chebyshev.interpolate(ratio, 9, [0, _KNEE]),
        Chebyshev.interpolate(lambda root: ratio(root * root), 9, np.sqrt([_KNEE, _END])),
    )
    middle, tail = (each.convert(each.domain, Polynomial) for each in fits)
    return middle, tail


@maps("erfinv", "special_erfinv")
def inverse_erf(g: Builder, x: Value) -> Value:
    x, one, (middle, tail) = g.cast(x), g.constant(1), _inverse_erf_fits()
    w = g.op("Neg", g.op("Log", g.op("Mul", g.op("Sub", one, x), g.op("Add", one, x))))
    far = _polynomial(g, g.op("Sqrt", g.op("Abs", w)), tail)
    ratio = g.op("Where", g.op("Less", w, g.constant(_KNEE)), _polynomial(g, w, middle), far)
    return g.op("Mul", x, g.op("Where", g.op("Equal", g.op("Abs", x), one), g.constant(np.inf), ratio))
