"""Reductions, and ops built on them."""

import onnx_ir as ir

from ..builder import Builder
from ..graph import attribute, axis_of, integers_of, rank_of, shape_of
from ..primitives import REDUCTIONS
from ..rewrite import Rule
from .movement import result_shape


def reduced_axes(node: ir.Node, x: ir.Value, axes: ir.Value | None) -> list[int]:
    given = integers_of(axes) if axes else []
    if not given and not attribute(node, "noop_with_empty_axes"):
        return list(range(rank_of(x)))
    return sorted({axis % rank_of(x) for axis in given})


def _reduce(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value | None = None) -> ir.Value | None:
    wanted = [axis for axis in reduced_axes(node, x, axes) if shape_of(x)[axis] > 1]
    if wanted and axes and wanted == integers_of(axes) and attribute(node, "keepdims"):
        return None
    return b.reshape(b(node.op_type, x, wanted) if wanted else x, result_shape(node))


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


RULES: dict[str, Rule] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    "ArgMax": _argmax,
    "GlobalAveragePool": _global_pool("ReduceMean"),
    "GlobalMaxPool": _global_pool("ReduceMax"),
    "LogSoftmax": _log_softmax,
}
