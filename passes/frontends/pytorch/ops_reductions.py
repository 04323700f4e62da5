"""Reductions and softmax."""

import math
from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from hilt.passes.graph.helpers import rank_of, shape_of

from .builder import Builder, Value, maps, onnx_type_of

_Axes = int | Sequence[int] | None


def _axes(x: Value, axes: _Axes) -> list[int]:
    """None and an empty list both mean all."""
    listed = [axes] if isinstance(axes, int) else axes
    return sorted(axis % rank_of(x) for axis in listed) if listed and rank_of(x) else list(range(rank_of(x)))


def _reduce(op: str, g: Builder, x: Value, axes: _Axes = None, keep: bool = False, *_: object) -> Value:
    return g.op(op, g.cast(x), g.ints(_axes(x, axes)), keepdims=int(keep))


def _reduce_all(op: str, g: Builder, x: Value, *_: object) -> Value:
    return _reduce(op, g, x)


def _truth(op: str, g: Builder, x: Value, axes: _Axes = None, keep: bool = False) -> Value:
    """The result is a boolean, but for uint8, which keeps its type."""
    truth = g.op(op, g.cast(x, ir.DataType.BOOL), g.ints(_axes(x, axes)), keepdims=int(keep))
    truth.dtype = ir.DataType.BOOL
    return g.cast(truth)


def _position(op: str, g: Builder, x: Value, axis: int | None, keep: bool) -> Value:
    if axis is None or not rank_of(x):
        return g.reshape(g.op(op, g.reshape(x, [math.prod(shape_of(x))]), axis=0), g.shape)
    if onnx_type_of(x) == ir.DataType.BOOL:
        x = g.cast(x, ir.DataType.INT32)
    return g.op(op, x, axis=axis, keepdims=int(keep))


def _extreme(kind: str, g: Builder, x: Value, axis: int, keep: bool) -> list[Value]:
    return [_reduce(f"Reduce{kind}", g, x, axis, keep), _position(f"Arg{kind}", g, x, axis, keep)]


def _softmax(op: str, g: Builder, x: Value, axis: int, *_: object) -> Value:
    if not rank_of(x):
        return g.reshape(g.op(op, g.reshape(g.cast(x), [1]), axis=0), [])
    return g.op(op, g.cast(x), axis=axis)


for _op, _over_axes, _over_all in (
    ("ReduceSum", "sum.dim_IntList", "sum"),
    ("ReduceMean", "mean.dim", "mean"),
    ("ReduceProd", "prod.dim_int", "prod"),
    ("ReduceMax", "amax", "max"),
    ("ReduceMin", "amin", "min"),
):
    maps(_over_axes)(partial(_reduce, _op))
    maps(_over_all)(partial(_reduce_all, _op))
maps("any.dim", "any")(partial(_truth, "ReduceMax"))
maps("all.dim", "all")(partial(_truth, "ReduceMin"))
maps("logsumexp")(partial(_reduce, "ReduceLogSumExp"))
maps("argmax")(partial(_position, "ArgMax"))
maps("argmin")(partial(_position, "ArgMin"))
maps("max.dim")(partial(_extreme, "Max"))
maps("min.dim")(partial(_extreme, "Min"))
maps("softmax.int", "_softmax")(partial(_softmax, "Softmax"))
maps("log_softmax.int", "_log_softmax")(partial(_softmax, "LogSoftmax"))


@maps("var.correction", "var.dim")
def variance(g: Builder, x: Value, axes: _Axes, correction: float | None, keep: bool) -> Value:
    count = math.prod(shape_of(x)[axis] for axis in _axes(x, axes))
    freedom = count - (1 if correction is None else correction)
    centred = g.op("Sub", x, _reduce("ReduceMean", g, x, axes, True))
    mean_square = g.op(
        "ReduceMean", g.op("Mul", centred, centred), g.ints(_axes(x, axes)), keepdims=int(keep)
    )
    return g.scale(mean_square, count / freedom if freedom > 0 else math.inf)


maps("var")(lambda g, x, unbiased: variance(g, x, None, unbiased, False))
maps("std")(lambda g, x, unbiased: g.op("Sqrt", variance(g, x, None, unbiased, False)))
maps("std.correction", "std.dim")(lambda g, *arguments: g.op("Sqrt", variance(g, *arguments)))


@maps("linalg_vector_norm")
def vector_norm(g: Builder, x: Value, order: float, axes: _Axes, keep: bool, *_: object) -> Value:
    if order in (1, 2):
        return _reduce(f"ReduceL{int(order)}", g, x, axes, keep)
    size = g.op("Abs", g.cast(x))
    over = partial(g.op, keepdims=int(keep))
    if math.isinf(order):
        return over("ReduceMax" if order > 0 else "ReduceMin", size, g.ints(_axes(x, axes)))
    if not order:
        is_set = g.op("Not", g.op("Equal", size, g.constant(0)))
        return over("ReduceSum", g.cast(is_set), g.ints(_axes(x, axes)))
    total = over("ReduceSum", g.op("Pow", size, g.constant(order)), g.ints(_axes(x, axes)))
    return g.op("Pow", total, g.constant(1 / order))


@maps("cosine_similarity")
def cosine_similarity(g: Builder, x: Value, y: Value, axis: int, eps: float) -> Value:
    return g.op("hilt.CosineSimilarity", g.cast(x), g.cast(y), axes=[axis], epsilon=float(eps))
