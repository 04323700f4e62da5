"""Respell a float program so that ONNX Runtime runs it from version 1.18 on, with its CUDA or CPU provider.

    RMSNormalization, hilt.Normalize, hilt.Linear  ->  arithmetic, with the norm in float32
    ArgMax(x)                                      ->  the lowest index at which x reaches its maximum
    Pad(x) of integers                             ->  Concat(fill, x, fill), axis by axis
    ConvTranspose with uneven pads                 ->  one with even pads, and Slice
    ReduceMean(x) of int64                         ->  ReduceSum(x) / count
    op(x) of a type that has no kernel             ->  Cast(op(Cast(x))), in a wider type

The result has opset 18. Each later one costs kernels: the CUDA provider of 1.23 has no Pad at opset 23.
"""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.emit.onnx import PORTABLE_OPSET, set_opset
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import (
    attribute,
    axis_of,
    constant_of,
    dtype_of,
    integers_of,
    is_float,
    operands,
    rank_of,
    shape_of,
)
from hilt.passes.graph.host import deserialized, to_proto
from hilt.passes.graph.primitives import COMPARISONS, REDUCTIONS
from hilt.passes.graph.rewrite import Rule, rewrite

_NARROW = (np.bool_, np.int8, np.int16, np.uint8)
_ARITHMETIC = frozenset({"Add", "Div", "Max", "Min", "Mul", "Neg", "Pow", "Sub"})


def portable(data: bytes) -> bytes:
    model = deserialized(data)
    rewrite(model, _RULES)
    model.functions.clear()
    proto = to_proto(model)
    set_opset(proto, PORTABLE_OPSET)
    return bytes(proto.SerializeToString())


def _linear(b: Builder, node: ir.Node, x: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    return b("Add", b("MatMul", x, b.transpose(weight, [1, 0])), bias)


def _rms_norm(b: Builder, node: ir.Node, x: ir.Value, gamma: ir.Value) -> ir.Value:
    rows = b.cast(x, np.float32)
    mean = b("ReduceMean", b("Mul", rows, rows), [-1])
    unit = b("Div", rows, b("Sqrt", b("Add", mean, attribute(node, "epsilon"))))
    return b("Mul", b.cast(unit, dtype_of(gamma)), gamma)


def _normalize(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    rows = b.cast(x, np.float32)
    weighted = b("Mul", b("ReduceSum", b("Mul", rows, rows), [-1]), attribute(node, "weight"))
    norm = b("Max", b("Sqrt", b("Add", weighted, attribute(node, "epsilon"))), attribute(node, "floor"))
    return b.cast(b("Div", rows, norm), dtype_of(x))


def _argmax(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    axis = axis_of(node)
    size = shape_of(x)[axis]
    indices = np.arange(size, dtype=np.int32).reshape(-1, *[1] * (rank_of(x) - axis - 1))
    if is_float(x):
        # As in ONNX Runtime's own kernel, a NaN wins only in the first place.
        x = b("Where", b("Equal", x, x), x, np.where(indices == 0, np.inf, -np.inf).astype(dtype_of(x)))
    is_below = b("Greater", b("ReduceMax", x, [axis]), x)
    return b.cast(b("ReduceMin", b("Where", is_below, indices[-1], indices), [axis]), np.int64)


def _pad(b: Builder, node: ir.Node, x: ir.Value, pads: ir.Value, fill: ir.Value) -> ir.Value | None:
    if dtype_of(x).kind not in "iu":
        return None
    for axis, amounts in enumerate(np.reshape(integers_of(pads), (2, -1)).T):
        shapes = [(*shape_of(x)[:axis], amount, *shape_of(x)[axis + 1 :]) for amount in amounts]
        before, after = (
            [b.constant(np.full(shape, constant_of(fill)))] if shape[axis] else [] for shape in shapes
        )
        x = b.concat([*before, x, *after], axis)
    return x


def _conv_transpose(b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value | None:
    before, after = np.reshape(attribute(node, "pads"), (2, -1))
    if (before == after).all():
        return None
    even = np.minimum(before, after)
    y = b("ConvTranspose", *inputs, **{**node.attributes, "pads": even.tolist() * 2})
    starts = before - even
    ends = starts + shape_of(node.outputs[0])[2:]
    return b("Slice", y, starts.tolist(), ends.tolist(), list(range(2, rank_of(y))))


def _mean(b: Builder, node: ir.Node, x: ir.Value, axes: ir.Value) -> ir.Value | None:
    if dtype_of(x) != np.int64:
        return _widened(b, node, x, axes)
    return b("Div", b("ReduceSum", x, axes), math.prod(shape_of(x)[axis] for axis in integers_of(axes)))


def _widened(b: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value | None:
    """The cast back wraps around, as the op would have."""
    narrow, wide = ((*_NARROW, np.int32), np.int64) if node.op_type == "Clip" else (_NARROW, np.int32)
    first = 1 if node.op_type == "Where" else 0  # its condition stays boolean
    if not any(dtype_of(x) in narrow for x in operands(node)[first:]):
        return None
    casts = [b.cast(x, wide) if x and dtype_of(x) in narrow else x for x in inputs[first:]]
    return b.cast(b(node.op_type, *inputs[:first], *casts, **node.attributes), dtype_of(node.outputs[0]))


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_ARITHMETIC | COMPARISONS | REDUCTIONS | {"Clip", "Tile", "Where"}, _widened),
    "ArgMax": _argmax,
    "ConvTranspose": _conv_transpose,
    "Pad": _pad,
    "RMSNormalization": _rms_norm,
    "ReduceMean": _mean,
    "hilt.Linear": _linear,
    "hilt.Normalize": _normalize,
}
