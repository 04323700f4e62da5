"""Special functions that ONNX lacks. On an integer target each becomes one table."""

import math
from functools import cache

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

from hilt.passes.base.program import Array

from .builder import Builder, Value, maps
from .composite import composes

_KNEE, _END = 5.0, 17.0
"""Of w = -log(1 - x * x): where the tail begins, and beyond the last float32 below 1."""

_SHIFT = 6
"""Steps of the gamma function's recurrence, after which Stirling's series has float32's precision."""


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


def _as_float(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _from_nearest_whole(x: torch.Tensor) -> torch.Tensor:
    """The angle for the reflection formulas, whose sine is exactly 0 at the poles."""
    return math.pi * (x - x.round())


@composes("lgamma", "special_gammaln")
def log_gamma(x: torch.Tensor) -> torch.Tensor:
    x = _as_float(x)
    z = torch.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    series = (1 / 12 - (1 / 360 - 1 / (1260 * far * far)) / (far * far)) / far
    steps = sum(((z + step) / far).log() for step in range(_SHIFT))
    right = (z - 0.5) * far.log() - far + math.log(2 * math.pi) / 2 + series - steps
    return torch.where(x < 0, math.log(math.pi) - _from_nearest_whole(x).sin().abs().log() - right, right)


@composes("digamma", "special_digamma", "special_psi")
def digamma(x: torch.Tensor) -> torch.Tensor:
    x = _as_float(x)
    z = torch.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    series = (1 / 12 - (1 / 120 - 1 / (252 * far * far)) / (far * far)) / (far * far)
    right = far.log() - 0.5 / far - series - z.reciprocal() - sum(1 / (z + n) for n in range(1, _SHIFT))
    angle = _from_nearest_whole(x)
    left = torch.where(angle == 0, math.nan, right - math.pi * angle.cos() / angle.sin())
    return torch.where(x < 0, left, right)


@composes("polygamma", "special_polygamma")
def polygamma(order: int, x: torch.Tensor) -> torch.Tensor:
    """Hurwitz's zeta function, as its first terms and Euler and Maclaurin's sum of the rest."""
    if not order:
        return digamma(x)
    x, power = _as_float(x), order + 1

    def series(z: torch.Tensor) -> torch.Tensor:
        far = z + 2 * _SHIFT
        bend = power * (1 / 12 - (power + 1) * (power + 2) / (720 * far * far)) / far
        rest = far**-power * (far / order + 0.5 + bend)
        return rest + sum((z + step) ** -power for step in range(2 * _SHIFT))

    # Below 0, the negative terms are a difference of two such series.
    left = series(x - x.floor()) + (-1) ** power * (series(x.floor() + 1 - x) - series(1 - x))
    result: torch.Tensor = (-1) ** power * math.factorial(order) * torch.where(x < 0, left, series(x))
    return result
