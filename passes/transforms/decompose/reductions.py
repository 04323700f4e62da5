"""Reductions, and ops built on them."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, axis_of, dtype_of, integers_of, is_float, rank_of, shape_of
from hilt.passes.graph.primitives import REDUCTIONS
from hilt.passes.graph.rewrite import Rule

from .movement import result_shape


def _reduced_axes(node: ir.Node, x: ir.Value, axes: ir.Value | None) -> list[int]:
    given = integers_of(axes) if axes else []
    if not given and not attribute(node, "noop_with_empty_axes"):
        return list(range(rank_of(x)))
    return sorted({axis % rank_of(x) for axis in given})


def _reduce(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value | None = None) -> ir.Value | None:
    wanted = [axis for axis in _reduced_axes(node, x, axes) if shape_of(x)[axis] > 1]
    if wanted and axes and wanted == integers_of(axes) and attribute(node, "keepdims"):
        return None
    return b.reshape(b(node.op_type, x, wanted) if wanted else x, result_shape(node))


def _product(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value | None = None) -> ir.Value | None:
    return _reduce(b, node, x, axes) if is_float(x) else _product_by_halves(b, node, x, axes)


def _product_by_halves(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value | None = None) -> ir.Value:
    """TOSA has no product of integers along an axis."""
    for axis in _reduced_axes(node, x, axes):
        while (size := shape_of(x)[axis]) > 1:
            half = size // 2
            multiply = b if math.prod(shape_of(x)) == 2 * math.prod(result_shape(node)) else b.wide
            pairs = multiply("Mul", b.slice(x, axis, 0, half), b.slice(x, axis, half, 2 * half))
            x = b.concat([pairs, b.slice(x, axis, size - 1, size)], axis) if size % 2 else pairs
    return b.reshape(x, result_shape(node))


def _sum_between(before: str | None, after: str | None) -> Rule:
    """The rule for `after(sum(before(x)))`."""

    def rule(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value | None = None) -> ir.Value:
        dtype, wanted = dtype_of(x), _reduced_axes(node, x, axes)
        if after:
            x = b.cast(x, np.promote_types(dtype, np.float32))
        if before:
            x = b.wide("Mul", x, x) if before == "Square" else b.wide(before, x)
        total = (b.wide if after else b)("ReduceSum", x, wanted, noop_with_empty_axes=1)
        return b.reshape(b.cast(b(after, total) if after else total, dtype), result_shape(node))

    return rule


def _log_sum_exp(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value | None = None) -> ir.Value:
    """max + log(sum(exp(x - max))), with a finite max, since infinity less itself is NaN."""
    dtype, wanted, largest = dtype_of(x), _reduced_axes(node, x, axes), float(np.finfo(np.float32).max)
    if not wanted:
        return x
    x = b.cast(x, np.promote_types(dtype, np.float32))
    peak = b("Clip", b("ReduceMax", x, wanted), -largest, largest)
    total = b.wide("ReduceSum", b.wide("Exp", b.wide("Sub", x, peak)), wanted)
    return b.reshape(b.cast(b("Add", b.wide("Log", total), peak), dtype), result_shape(node))


def _cumulative_sum(b: Builder, node: ir.Node, x: ir.Value, axis_value: ir.Value) -> ir.Value:
    """Adds a copy that is shifted by 1, 2, 4, ... places."""
    rank = rank_of(x)
    axis = integers_of(axis_value)[0] % rank
    size = shape_of(x)[axis]

    def shifted(x: ir.Value, places: int) -> ir.Value:
        pads = [-places, places] if attribute(node, "reverse") else [places, -places]
        return b("Pad", x, pads, None, [axis])

    if attribute(node, "exclusive"):
        x = shifted(x, 1) if size > 1 else b.constant(np.zeros(shape_of(x)), dtype_of(x))
    for places in (2**power for power in range((size - 1).bit_length())):
        x = (b.wide if 2 * places < size else b)("Add", x, shifted(x, places))
    return x


def _global_pool(op: str) -> Rule:
    return lambda b, node, x: b(op, x, list(range(2, rank_of(x))), noop_with_empty_axes=1)


def _log_softmax(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    axes = [axis_of(node)]
    shifted = b.wide("Sub", x, b("ReduceMax", x, axes))
    return b("Sub", shifted, b.wide("Log", b.wide("ReduceSum", b.wide("Exp", shifted), axes)))


def _argmax(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    """The primitive keeps its axis and gives the first of equal values."""
    axis = axis_of(node)
    if attribute(node, "select_last_index"):
        size = shape_of(x)[axis]
        index = b("Sub", size - 1, b("ArgMax", b.slice(x, axis, size - 1, -size - 1, -1), axis=axis))
    elif not attribute(node, "keepdims"):
        index = b("ArgMax", x, axis=axis)
    else:
        return None
    return b.reshape(index, result_shape(node))


def _argmin(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """-1 - x reverses the order of integers and, unlike -x, cannot overflow."""
    reversed_order = b("Neg", x) if is_float(x) else b("Sub", -1, b.cast(x, np.int64))
    return b("ArgMax", reversed_order, **node.attributes)


RULES: dict[str, Rule] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    "ArgMax": _argmax,
    "ArgMin": _argmin,
    "CumSum": _cumulative_sum,
    "GlobalAveragePool": _global_pool("ReduceMean"),
    "GlobalMaxPool": _global_pool("ReduceMax"),
    "LogSoftmax": _log_softmax,
    "ReduceL1": _sum_between("Abs", None),
    "ReduceL2": _sum_between("Square", "Sqrt"),
    "ReduceLogSum": _sum_between(None, "Log"),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": _product,
    "ReduceSumSquare": _sum_between("Square", None),
}

INTEGER_RULES: dict[str, Rule] = {"ReduceProd": _product_by_halves}
