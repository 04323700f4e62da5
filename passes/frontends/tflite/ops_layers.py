"""Matrix products, reductions and normalizations."""

import math

import numpy as np

from hilt.passes.base.errors import Refused
from hilt.passes.graph.helpers import rank_of, shape_of

from .table import Call, Value, maps

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
_SMALLEST_L2_NORM = 1e-6


def dense(b: Call, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """`x` as rows, times weights of shape [outputs, inputs]."""
    depth = shape_of(weights)[1]
    rows = b.reshape(x, (math.prod(shape_of(x)) // depth, depth))
    return b("Gemm", rows, weights, *filter(None, [bias]), transB=1)


@maps("FULLY_CONNECTED")
def _fully_connected(b: Call, x: Value, weights: Value, bias: Value | None = None) -> Value:
    if b.options["WeightsFormat"]:
        raise Refused("its weights are shuffled; convert the model without that")
    y = b.activate(dense(b, x, weights, bias))
    return b.reshape(y, (*shape_of(x)[:-1], shape_of(y)[1])) if b.options["KeepNumDims"] else y


@maps("BATCH_MATMUL")
def _batch_matmul(b: Call, x: Value, y: Value) -> Value:
    def operand(value: Value, adjoint: bool) -> Value:
        *batch, rows, columns = range(rank_of(value))
        return b.transpose(value, [*batch, columns, rows]) if adjoint else value

    return b("MatMul", operand(x, b.options["AdjX"]), operand(y, b.options["AdjY"]))


@maps(*_REDUCTIONS)
def _reduce(b: Call, x: Value, axes: Value) -> Value:
    chosen = sorted({axis % rank_of(x) for axis in b.ints(axes)}) if rank_of(x) else []
    return b(_REDUCTIONS[b.op], x, chosen, keepdims=int(b.options["KeepDims"])) if chosen else x


@maps("ARG_MAX", "ARG_MIN")
def _arg_extreme(b: Call, x: Value, axis: Value) -> Value:
    return b.cast(
        b("ArgMax" if b.op == "ARG_MAX" else "ArgMin", x, axis=b.axis(axis, x), keepdims=0), b.dtype
    )


@maps("TOPK_V2")
def _top_k(b: Call, x: Value, count: Value) -> list[Value]:
    values, indices = b.many("TopK", [x, b.ints(count)], {}, 2)
    return [values, b.cast(indices, np.dtype(b.results[1].type))]


@maps("CUMSUM")
def _cumsum(b: Call, x: Value, axis: Value) -> Value:
    exclusive, reverse = int(b.options["Exclusive"]), int(b.options["Reverse"])
    return b("CumSum", x, np.array(b.axis(axis, x), np.int64), exclusive=exclusive, reverse=reverse)


@maps("SOFTMAX")
def _softmax(b: Call, x: Value) -> Value:
    beta = b.options["Beta"]
    return b("Softmax", x if beta == 1 else b("Mul", x, beta), axis=-1)


@maps("LOG_SOFTMAX")
def _log_softmax(b: Call, x: Value) -> Value:
    return b("LogSoftmax", x, axis=-1)


@maps("L2_NORMALIZATION")
def _l2_normalization(b: Call, x: Value) -> Value:
    return b.activate(b("Div", x, b("Max", b("ReduceL2", x, [-1]), _SMALLEST_L2_NORM)))
