"""Arithmetic, activations, comparisons and casts."""

from functools import reduce

import numpy as np

from hilt.passes.base.errors import Refused
from hilt.passes.graph.helpers import constant_of, dtype_of, rank_of, shape_of

from .table import Call, Value, maps
from .weights import real_values, scaling

_SAME_IN_ONNX = {
    "ABS": "Abs",
    "ADD": "Add",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "RELU": "Relu",
    "ROUND": "Round",
    "SELECT_V2": "Where",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_CLAMPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


@maps(*_SAME_IN_ONNX)
def _same(b: Call, *inputs: Value) -> Value:
    return b.activate(b(_SAME_IN_ONNX[b.op], *inputs))


@maps(*_CLAMPS)
def _clamp(b: Call, x: Value) -> Value:
    return b("Clip", x, *_CLAMPS[b.op])


@maps("LEAKY_RELU")
def _leaky_relu(b: Call, x: Value) -> Value:
    return b("LeakyRelu", x, alpha=float(b.options["Alpha"]))


@maps("GELU")
def _gelu(b: Call, x: Value) -> Value:
    return b("Gelu", x, approximate="tanh" if b.options["Approximate"] else "none")


@maps("RSQRT")
def _rsqrt(b: Call, x: Value) -> Value:
    return b("Reciprocal", b("Sqrt", x))


@maps("SQUARE")
def _square(b: Call, x: Value) -> Value:
    return b("Mul", x, x)


@maps("SQUARED_DIFFERENCE")
def _squared_difference(b: Call, x: Value, y: Value) -> Value:
    return _square(b, b("Sub", x, y))


@maps("ADD_N")
def _add_n(b: Call, *inputs: Value) -> Value:
    return reduce(lambda total, x: b("Add", total, x), inputs)


@maps("FLOOR_DIV")
def _floor_div(b: Call, x: Value, y: Value) -> Value:
    if dtype_of(x).kind == "f":
        return b("hilt.FloorDiv", x, y)
    return b("Div", b("Sub", x, b("Mod", x, y)), y)


@maps("FLOOR_MOD")
def _floor_mod(b: Call, x: Value, y: Value) -> Value:
    return b("hilt.FloorMod" if dtype_of(x).kind == "f" else "Mod", x, y)


@maps("NOT_EQUAL")
def _not_equal(b: Call, x: Value, y: Value) -> Value:
    return b("Not", b("Equal", x, y))


@maps("SELECT")
def _select(b: Call, condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions picks along the first axis."""
    shape = shape_of(condition) + (1,) * (rank_of(x) - rank_of(condition))
    return b("Where", b.reshape(condition, shape), x, y)


@maps("CAST")
def _cast(b: Call, x: Value) -> Value:
    return b.cast(x, b.dtype)


@maps("DEQUANTIZE")
def _dequantize(b: Call, x: Value) -> Value:
    tensor, array = b.operands[0], constant_of(x)
    if tensor and tensor.is_float:
        return b.cast(x, np.float32) if array is None else b.constant(array, np.float32)
    if not tensor or not tensor.scales:
        raise Refused("its input has no scale")
    if tensor.data is not None:
        return b.constant(real_values(tensor))
    scales, zero_points = scaling(tensor)
    return b("Mul", b("Sub", b.cast(x, np.float32), zero_points), scales)


@maps("QUANTIZE")
def _quantize(b: Call, x: Value) -> Value:
    raise Refused("it quantizes a value of a model that computes in float; quantize all of it, or none")
