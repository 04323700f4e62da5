"""Recognise RMS normalization over the last axis, however an exporter spelt it.

    v = mean(x ** 2) + epsilon
    x * v ** -0.5,  x * sqrt(v) ** -1,  x * (1 / sqrt(v)),  x / sqrt(v)  ->  RMSNormalization(x, ones)
    RMSNormalization(x, ones) * gamma                                    ->  RMSNormalization(x, gamma)

Casts of constants have been folded by now. Casts of the data stay around the fused op.
"""

import math

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder
from ..graph.helpers import (
    attribute,
    axis_of,
    constant_of,
    dtype_of,
    is_float,
    is_static,
    operands,
    optional_input,
    produced_by,
    rank_of,
    scalar_of,
    shape_of,
    sole_consumer,
)
from ..graph.provenance import source_of
from ..graph.rewrite import rewrite


def fuse_rms_norm(model: ir.Model) -> None:
    rewrite(model, {"Div": _quotient, "Mul": _product})


def _quotient(b: Builder, node: ir.Node, x: ir.Value, divisor: ir.Value) -> ir.Value | None:
    return _normalised(b, node, x, _under_root(divisor))


def _product(b: Builder, node: ir.Node, *factors: ir.Value) -> ir.Value | None:
    for x, factor in (factors, factors[::-1]):
        if fused := _normalised(b, node, x, _under_inverse_root(factor)) or _scaled(b, x, factor):
            return fused
    return None


def _base(value: ir.Value | None, exponent: float) -> ir.Value | None:
    power = produced_by(value, "Pow")
    return power.inputs[0] if power and scalar_of(power.inputs[1]) == exponent else None


def _under_root(value: ir.Value | None) -> ir.Value | None:
    root = produced_by(value, "Sqrt")
    return root.inputs[0] if root else _base(value, 0.5)


def _under_inverse_root(value: ir.Value) -> ir.Value | None:
    if reciprocal := produced_by(value, "Reciprocal"):
        return _under_root(reciprocal.inputs[0])
    if (quotient := produced_by(value, "Div")) and scalar_of(quotient.inputs[0]) == 1:
        return _under_root(quotient.inputs[1])
    return _base(value, -0.5) or _under_root(_base(value, -1))


def _normalised(b: Builder, node: ir.Node, x: ir.Value, radicand: ir.Value | None) -> ir.Value | None:
    """The fused op, if `radicand` is the mean square of each row of `x` plus an epsilon."""
    if radicand is None or not is_static(radicand) or not is_float(x) or rank_of(x) == 0:
        return None
    # Unless each row meets its own mean, the result is something else, though its shape may be the same.
    lined_up = (1,) * (rank_of(x) - rank_of(radicand)) + shape_of(radicand)
    if lined_up != (*shape_of(x)[:-1], 1) or node.outputs[0].shape != x.shape:
        return None
    reshape = produced_by(radicand, "Reshape", "Unsqueeze")
    total = produced_by(reshape.inputs[0] if reshape else radicand, "Add")
    if total is None:
        return None
    for mean, term in (operands(total), operands(total)[::-1]):
        epsilon = scalar_of(term)
        if epsilon is not None and 0 <= epsilon < math.inf and _is_mean_square(mean, x):
            ones = np.ones(shape_of(x)[-1], dtype_of(x))
            return b("RMSNormalization", x, ones, axis=-1, epsilon=epsilon)
    return None


def _is_mean_square(value: ir.Value, x: ir.Value) -> bool:
    mean = produced_by(value, "ReduceMean")
    axes = constant_of(optional_input(mean, 1)) if mean else None
    if mean is None or axes is None or axes.reshape(-1).tolist() not in ([-1], [rank_of(x) - 1]):
        return False
    product = produced_by(mean.inputs[0], "Mul")
    return operands(product) == [x, x] if product else _base(mean.inputs[0], 2) is x


def _scaled(b: Builder, value: ir.Value, factor: ir.Value) -> ir.Value | None:
    """Take a constant gamma into the norm before it, through a cast to another float type if there is one."""
    cast = produced_by(value, "Cast") if is_float(value) else None
    normalised = operands(cast)[0] if cast else value
    norm, gamma = produced_by(normalised, "RMSNormalization"), constant_of(factor)
    if norm is None or gamma is None or not (sole_consumer(value) and sole_consumer(normalised)):
        return None
    x, scale = operands(norm)
    earlier, width = constant_of(scale), shape_of(x)[-1]
    along_rows = gamma.ndim <= rank_of(x) and gamma.shape[-1:] in ((), (1,), (width,))
    if not along_rows or math.prod(gamma.shape[:-1]) != 1:
        return None
    if earlier is None or axis_of(norm) != rank_of(x) - 1 or not np.can_cast(gamma.dtype, earlier.dtype):
        return None
    b.source = source_of(norm)
    attributes = {name: attribute(norm, name) for name in ("epsilon", "stash_type")}
    fused = b("RMSNormalization", x, earlier * gamma.reshape(-1), axis=-1, **attributes)
    return b.cast(fused, dtype_of(value))
