"""Normalization layers and cosine similarity. All that divide by a norm are built on `hilt.Normalize`."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, axis_of, dtype_of, inverse, rank_of, shape_of
from hilt.passes.graph.primitives import LONGEST_COSINE
from hilt.passes.graph.rewrite import Rule

# The floor of a norm that has none of its own: a zero vector then stays zero.
_TINY = float(np.finfo(np.float32).tiny)


def along_channels(b: Builder, parameter: ir.Value, x: ir.Value) -> ir.Value:
    """One number per channel, shaped and typed to broadcast against the channels-first `x`."""
    return b.reshape(b.cast(parameter, dtype_of(x)), (-1, *[1] * (rank_of(x) - 2)))


def _batch_norm(b: Builder, node: ir.Node, x: ir.Value, *parameters: ir.Value) -> ir.Value:
    if attribute(node, "training_mode"):
        raise Refused("it is in training mode; export the model for inference")
    gamma, beta, mean, variance = (along_channels(b, parameter, x) for parameter in parameters)
    factor = b.wide("Div", gamma, b.wide("Sqrt", b.wide("Add", variance, attribute(node, "epsilon"))))
    return b("Add", b.wide("Mul", x, factor), b.wide("Sub", beta, b.wide("Mul", mean, factor)))


def _rows(b: Builder, x: ir.Value, axis: int) -> ir.Value:
    """`x` with all axes from `axis` on as one."""
    return b.reshape(x, (*shape_of(x)[:axis], math.prod(shape_of(x)[axis:])))


def _over_rms(b: Builder, rows: ir.Value, epsilon: float) -> ir.Value:
    return b.wide("hilt.Normalize", rows, weight=1 / shape_of(rows)[-1], epsilon=epsilon, floor=0.0)


def _centred(b: Builder, rows: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The rows less their means, and those means. float16 is too coarse for the difference."""
    rows = b.cast(rows, np.promote_types(dtype_of(rows), np.float32))
    mean = b.wide("ReduceMean", rows, [-1])
    return b.wide("Sub", rows, mean), mean


def _affine(b: Builder, x: ir.Value, gamma: ir.Value, beta: ir.Value | None) -> ir.Value:
    x = b.cast(x, dtype_of(gamma))
    return b("Mul", x, gamma) if beta is None else b("Add", b.wide("Mul", x, gamma), beta)


def _layer_norm(
    b: Builder, node: ir.Node, x: ir.Value, gamma: ir.Value, beta: ir.Value | None = None
) -> list[ir.Value]:
    axis, epsilon = axis_of(node), attribute(node, "epsilon")
    centred, mean = _centred(b, _rows(b, x, axis))
    y = _affine(b, b.reshape(_over_rms(b, centred, epsilon), shape_of(x)), gamma, beta)
    if len(node.outputs) == 1:
        return [y]
    variance = b.wide("ReduceMean", b.wide("Mul", centred, centred), [-1])
    statistics = (mean, b("Reciprocal", b("Sqrt", b("Add", variance, epsilon))))
    kept = shape_of(x)[:axis] + (1,) * (rank_of(x) - axis)
    return [y, *(b.reshape(b.cast(value, np.float32), kept) for value in statistics)]


def _group_norm(b: Builder, node: ir.Node, x: ir.Value, gamma: ir.Value, beta: ir.Value) -> ir.Value:
    """An instance norm is a group norm with a group per channel."""
    batch, channels, *_ = shape_of(x)
    groups = attribute(node, "num_groups", channels)
    if channels % groups:
        raise Refused(f"its {channels} channels do not divide into {groups} groups")
    centred, _ = _centred(b, b.reshape(x, (batch, groups, math.prod(shape_of(x)) // batch // groups)))
    standard = b.reshape(_over_rms(b, centred, attribute(node, "epsilon")), shape_of(x))
    return _affine(b, standard, along_channels(b, gamma, x), along_channels(b, beta, x))


def _mean_variance_norm(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """ONNX's definition subtracts the squared mean from the mean square, which leaves 16 bits little."""
    axes = sorted({axis % rank_of(x) for axis in attribute(node, "axes")}) or list(range(rank_of(x)))
    moved = b.transpose(x, order := [*(axis for axis in range(rank_of(x)) if axis not in axes), *axes])
    centred, _ = _centred(b, _rows(b, moved, rank_of(x) - len(axes)))
    standard = b("hilt.Normalize", centred, weight=1 / shape_of(centred)[-1], epsilon=0.0, floor=1e-9)
    return b.cast(b.transpose(b.reshape(standard, shape_of(moved)), inverse(order)), dtype_of(x))


def _rms_norm(b: Builder, node: ir.Node, x: ir.Value, gamma: ir.Value) -> ir.Value | None:
    """The primitive is over the last axis, and in one type."""
    axis = axis_of(node)
    if axis == rank_of(x) - 1 and x.dtype == gamma.dtype:
        return None
    return _split_rms_norm(b, node, x, gamma)


def _split_rms_norm(b: Builder, node: ir.Node, x: ir.Value, gamma: ir.Value) -> ir.Value:
    rows = _over_rms(b, _rows(b, x, axis_of(node)), attribute(node, "epsilon"))
    return _affine(b, b.reshape(rows, shape_of(x)), gamma, None)


def _axis_last(x: ir.Value, axis: int) -> list[int]:
    return [*(other for other in range(rank_of(x)) if other != axis), axis]


def _lp_norm(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    axis = axis_of(node)
    if attribute(node, "p") == 1:
        return b("Div", x, b.wide("Max", b.wide("ReduceSum", b("Abs", x), [axis]), _TINY))
    order = _axis_last(x, axis)
    unit = b("hilt.Normalize", b.transpose(x, order), weight=1.0, epsilon=0.0, floor=_TINY)
    return b.transpose(unit, inverse(order))


def _cosine_similarity(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    """sum(x / max(|x|, epsilon) * y / max(|y|, epsilon)): no intermediate exceeds 1, whatever the norms."""
    shape = np.broadcast_shapes(shape_of(x), shape_of(y)) or (1,)
    axis = attribute(node, "axes")[0] % len(shape)
    units = []
    for operand in (x, y):
        rows = b.with_rank(operand, len(shape))
        rows = b.transpose(rows, _axis_last(rows, axis))
        # An operand that is broadcast along the axis has its one value that many times in its norm.
        repeats = shape[axis] / shape_of(rows)[-1]
        floor = attribute(node, "epsilon")
        units.append(b.wide("hilt.Normalize", rows, weight=repeats, epsilon=0.0, floor=floor))
    return b("ReduceSum", b.wide("Mul", *units), [-1], keepdims=0)


def _whole_cosine(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    """In integers, dividing one sum by two norms is quicker and more exact than dividing every value."""
    axis = attribute(node, "axes")[0]
    if shape_of(x) != shape_of(y) or not rank_of(x) or shape_of(x)[axis] > LONGEST_COSINE:
        return _cosine_similarity(b, node, x, y)
    order = _axis_last(x, axis % rank_of(x))
    cosine = b("hilt.Cosine", b.transpose(x, order), b.transpose(y, order), floor=attribute(node, "epsilon"))
    return b.reshape(cosine, shape_of(cosine)[:-1])


def _local_response_norm(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    size, channels = attribute(node, "size"), shape_of(x)[1]
    pads = np.zeros((2, rank_of(x)), np.int64)
    pads[:, 1] = (size - 1) // 2, size // 2
    squares = b("Pad", b.wide("Mul", x, x), pads.reshape(-1))
    total = b.wide("Sum", *(b.slice(squares, 1, start, start + channels) for start in range(size)))
    base = b("Add", b("Mul", total, attribute(node, "alpha") / size), attribute(node, "bias"))
    return b("Mul", x, b.wide("Pow", base, -attribute(node, "beta")))


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LRN": _local_response_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
    "hilt.CosineSimilarity": _cosine_similarity,
}
INTEGER_DEFINITIONS: dict[str, Rule] = {
    "MeanVarianceNormalization": _mean_variance_norm,
    "hilt.CosineSimilarity": _whole_cosine,
}
"""In place of ONNX's own, and of the rules above."""

INTEGER_RULES: dict[str, Rule] = {"RMSNormalization": _split_rms_norm}
