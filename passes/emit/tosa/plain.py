"""Lowerings of ops on floats, and on integers and booleans that stand for themselves."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from hilt.passes.base.storage import BOOL, FP16, FP32, INT8, INT32
from hilt.passes.graph.helpers import (
    axis_of,
    dtype_of,
    integers_of,
    operands,
    optional_input,
    produced_by,
    scalar_of,
    shape_of,
)

from . import movement, norms, resize, windows
from .ops import Ops
from .tensor import Tensor, constant, storage_type
from .writer import PROPAGATE_NAN

Lowering = Callable[..., Tensor]
"""`lowering(ops, node, *inputs)` returns the node's output."""


def _widened(t: Ops, x: Tensor) -> Tensor:
    """TOSA's integer arithmetic is in 32 bits."""
    return x if x.dtype.kind == "f" else t.cast(x, INT32)


def _narrowed(t: Ops, x: Tensor, result: ir.Value) -> Tensor:
    """Wrap around as the result's own type would."""
    dtype = dtype_of(result)
    if dtype in (np.uint8, np.uint16) and x.dtype != BOOL:
        return t.elementwise("BITWISE_AND", t.cast(x, INT32), np.iinfo(dtype).max)
    return t.cast(x, storage_type(result))


def _in_float32(lowering: Lowering, t: Ops, node: ir.Node, *inputs: Tensor) -> Tensor:
    """For an op of several steps, which in float16 would round after each, even within a sum."""
    if inputs[0].dtype != FP16:
        return lowering(t, node, *inputs)
    return t.cast(lowering(t, node, *(t.cast(x, FP32) if x.dtype == FP16 else x for x in inputs)), FP16)


def _unary(op: str, t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    return t.unary(op, x)


def _arithmetic(op: str, t: Ops, node: ir.Node, *inputs: Tensor) -> Tensor:
    wide = [_widened(t, x) for x in inputs]
    return _narrowed(t, t.unary(op, *wide) if len(wide) == 1 else t.elementwise(op, *wide), node.outputs[0])


def _logical(op: str, t: Ops, node: ir.Node, *inputs: Tensor) -> Tensor:
    return t.elementwise(op, *inputs)


def _negate(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return t.emit("NEGATE", [x, windows.zero_point(x), windows.zero_point(x)], x.shape, x.dtype)
    return _narrowed(t, t.elementwise("SUB", 0, _widened(t, x)), node.outputs[0])


def _divide(t: Ops, node: ir.Node, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        quotient = t.divide(_widened(t, x), _widened(t, y), _largest_magnitude(operands(node)[0]))
        return _narrowed(t, quotient, node.outputs[0])
    return t.elementwise("MUL", x, t.unary("RECIPROCAL", y))


def _largest_magnitude(value: ir.Value) -> int:
    """Of integers, by their type, or by the narrower one that they were cast from."""
    dtype, cast = dtype_of(value), produced_by(value, "Cast")
    if cast and (source := dtype_of(operands(cast)[0])).kind in "iu" and np.can_cast(source, dtype):
        dtype = source
    return max(np.iinfo(dtype).max, -np.iinfo(dtype).min)


def _sqrt(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    return t.unary("RECIPROCAL", t.unary("RSQRT", x))


def _power(t: Ops, node: ir.Node, x: Tensor, y: Tensor) -> Tensor:
    """TOSA's POW is defined for a positive, finite base, so sign, zero and infinity are put in later."""

    def choose(condition: Tensor, *options: Tensor | float) -> Tensor:
        tensors = (each if isinstance(each, Tensor) else constant(each, x.dtype) for each in options)
        return t.elementwise("SELECT", condition, *tensors)

    size, half = t.unary("ABS", x), t.elementwise("MUL", y, 0.5)
    is_zero = t.elementwise("EQUAL", size, 0)
    is_limit = t.elementwise("LOGICAL_OR", is_zero, t.elementwise("EQUAL", size, math.inf))
    is_whole, is_even = (t.elementwise("EQUAL", t.unary("FLOOR", each), each) for each in (y, half))
    grows = t.elementwise("LOGICAL_XOR", is_zero, t.elementwise("GREATER", y, 0))
    limit = choose(t.elementwise("EQUAL", y, 0), 1, choose(grows, math.inf, 0))
    magnitude = choose(is_limit, limit, t.elementwise("POW", choose(is_limit, 1, size), y))
    sign = choose(is_even, 1, choose(is_whole, -1, choose(is_limit, 1, math.nan)))
    # The reciprocal tells -0 from 0.
    is_negative = t.elementwise("GREATER", 0, choose(is_zero, t.unary("RECIPROCAL", x), x))
    return t.elementwise("MUL", magnitude, choose(is_negative, sign, 1))


def clip_bounds(node: ir.Node) -> tuple[float, float]:
    low, high = (scalar_of(optional_input(node, index)) for index in (1, 2))
    return -math.inf if low is None else low, math.inf if high is None else high


def _clip(t: Ops, node: ir.Node, x: Tensor, *_: Tensor) -> Tensor:
    return t.clamp(x, *clip_bounds(node))


def _cast(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    result = node.outputs[0]
    dtype = storage_type(result)
    if x.dtype.kind == "f" and dtype == BOOL:
        return t.unary("LOGICAL_NOT", t.elementwise("EQUAL", x, 0))
    if x.dtype == BOOL and dtype.kind == "f":
        x = t.cast(x, INT8)
    if x.dtype.kind == "f" and dtype.kind == "i":
        # ONNX truncates, and TOSA rounds to nearest.
        towards_zero = t.elementwise(
            "SELECT", t.elementwise("GREATER", 0, x), t.unary("CEIL", x), t.unary("FLOOR", x)
        )
        x = t.cast(towards_zero, INT32)
    return _narrowed(t, x, result)


def _where(t: Ops, node: ir.Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return t.elementwise("SELECT", condition, x, y)


def _axes(node: ir.Node) -> list[int]:
    return integers_of(operands(node)[1])


def _sum(t: Ops, node: ir.Node, x: Tensor, axes: Tensor) -> Tensor:
    wide = t.cast(x, FP32 if x.dtype.kind == "f" else INT32)
    return _narrowed(t, t.reduce("REDUCE_SUM", wide, _axes(node)), node.outputs[0])


def _mean(t: Ops, node: ir.Node, x: Tensor, axes: Tensor) -> Tensor:
    count = math.prod(x.shape[axis] for axis in _axes(node))
    if x.dtype.kind != "f":
        total = t.reduce("REDUCE_SUM", _widened(t, x), _axes(node))
        return _narrowed(t, t.divide(total, constant(count, INT32)), node.outputs[0])
    # A float16 sum could overflow where the mean does not.
    total = t.reduce("REDUCE_SUM", t.cast(x, FP32), _axes(node))
    return t.cast(t.elementwise("MUL", total, 1 / count), x.dtype)


def _extreme(op: str, of_booleans: str, t: Ops, node: ir.Node, x: Tensor, axes: Tensor) -> Tensor:
    return t.reduce(of_booleans if x.dtype == BOOL else op, x, _axes(node))


def _product(t: Ops, node: ir.Node, x: Tensor, axes: Tensor) -> Tensor:
    return t.reduce("REDUCE_PRODUCT", x, _axes(node))


def argmax(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    axis = axis_of(node)
    if x.dtype == INT32:
        # TOSA has no ARGMAX of 32-bit integers, but has one of the mask of their maxima.
        x = t.cast(t.elementwise("EQUAL", x, t.reduce("REDUCE_MAX", x, [axis])), INT8)
    index = t.emit("ARGMAX", [x], x.shape[:axis] + x.shape[axis + 1 :], INT32, [axis, PROPAGATE_NAN])
    return t.reshape(index, shape_of(node.outputs[0]))


def _softmax(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    axes = [axis_of(node)]
    powers = t.unary("EXP", t.elementwise("SUB", x, t.reduce("REDUCE_MAX", x, axes)))
    return t.elementwise("MUL", powers, t.unary("RECIPROCAL", t.reduce("REDUCE_SUM", powers, axes)))


def _layer(lowering: Lowering, t: Ops, node: ir.Node, *inputs: Tensor) -> Tensor:
    return t.reshape(lowering(t, node, *inputs), shape_of(node.outputs[0]))


_UNARY = {
    "Ceil": "CEIL",
    "Cos": "COS",
    "Erf": "ERF",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "Log": "LOG",
    "Not": "LOGICAL_NOT",
    "Reciprocal": "RECIPROCAL",
    "Sigmoid": "SIGMOID",
    "Sin": "SIN",
    "Tanh": "TANH",
}
_ARITHMETIC = {
    "Abs": "ABS",
    "Add": "ADD",
    "BitwiseAnd": "BITWISE_AND",
    "BitwiseNot": "BITWISE_NOT",
    "BitwiseOr": "BITWISE_OR",
    "BitwiseXor": "BITWISE_XOR",
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Mul": "MUL",
    "Sub": "SUB",
}
_LOGICAL = {"And": "LOGICAL_AND", "Or": "LOGICAL_OR", "Xor": "LOGICAL_XOR"}

LOWERINGS: dict[str, Lowering] = {
    **movement.LOWERINGS,
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_arithmetic, op) for name, op in _ARITHMETIC.items()},
    **{name: partial(_logical, op) for name, op in _LOGICAL.items()},
    "ArgMax": argmax,
    "Cast": _cast,
    "Clip": _clip,
    "Div": partial(_in_float32, _divide),
    "MatMul": partial(_in_float32, lambda t, node, x, y: windows.matmul(t, x, y)),
    "Neg": _negate,
    "Pow": _power,
    "ReduceMax": partial(_extreme, "REDUCE_MAX", "REDUCE_ANY"),
    "ReduceMean": _mean,
    "ReduceMin": partial(_extreme, "REDUCE_MIN", "REDUCE_ALL"),
    "ReduceProd": partial(_in_float32, _product),
    "ReduceSum": _sum,
    "RMSNormalization": norms.rms_norm,
    "hilt.Normalize": norms.normalize_floats,
    "Softmax": partial(_in_float32, _softmax),
    "Sqrt": partial(_in_float32, _sqrt),
    "Where": _where,
    "hilt.AveragePool": windows.pool,
    "hilt.Conv": partial(_layer, windows.conv),
    "hilt.ConvTranspose": partial(_layer, windows.conv_transpose),
    "hilt.Linear": partial(_layer, windows.linear),
    "hilt.MaxPool": windows.pool,
    "hilt.NearestResize": resize.nearest,
}
