"""Arithmetic, activations, comparisons and casts."""

import math
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype

from hilt.passes.graph.helpers import rank_of, shape_of

from .builder import MAPPINGS, Builder, Operand, Unmapped, Value, maps, onnx_type_of

_BOOL = ir.DataType.BOOL
_UNARY = {
    "abs": "Abs", "neg": "Neg", "sign": "Sign", "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "erf": "Erf",
    "sin": "Sin", "cos": "Cos", "tanh": "Tanh", "reciprocal": "Reciprocal", "sigmoid": "Sigmoid",
    "hardswish": "HardSwish", "mish": "Mish", "selu": "Selu",
}  # fmt: skip
_ROUNDING = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def _apply(op: str, g: Builder, *operands: Operand) -> Value:
    """PyTorch promotes every operand to the type of the result."""
    return g.op(op, *map(g.cast, operands))


def _numeric(op: str, g: Builder, *operands: Operand) -> Value:
    if g.dtype == _BOOL:
        return _apply({"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And"}[op], g, *operands)
    return _apply(op, g, *operands)


def _round(op: str, g: Builder, x: Value) -> Value:
    return g.op(op, x) if g.dtype.is_floating_point() else x


def _bitwise(op: str, g: Builder, *operands: Operand) -> Value:
    return _apply(op if g.dtype == _BOOL else f"Bitwise{op}", g, *operands)


def _compare(op: str, g: Builder, x: Value, y: Operand) -> Value:
    stand_ins: list[Any] = [
        torch.empty((1,) * rank_of(v), dtype=to_torch_dtype(onnx_type_of(v))) if isinstance(v, Value) else v
        for v in (x, y)
    ]
    dtype = from_torch_dtype(torch.result_type(*stand_ins))
    if dtype == _BOOL and op != "Equal":
        dtype = ir.DataType.INT32
    return _as_result(g, g.op(op, g.cast(x, dtype), g.cast(y, dtype)))


def _as_result(g: Builder, truth: Value) -> Value:
    """An in-place comparison keeps its tensor's type."""
    truth.dtype = _BOOL
    return g.cast(truth)


MAPPINGS.update({name: partial(_apply, op) for name, op in _UNARY.items()})
MAPPINGS.update({name: partial(_round, op) for name, op in _ROUNDING.items()})
maps("mul.Tensor", "mul.Scalar", "multiply.Tensor")(partial(_numeric, "Mul"))
maps("div.Tensor", "div.Scalar", "true_divide.Tensor", "divide.Tensor")(partial(_apply, "Div"))
maps("maximum", "max.other", "clamp_min.Tensor")(partial(_numeric, "Max"))
maps("minimum", "min.other", "clamp_max.Tensor")(partial(_numeric, "Min"))
maps("bitwise_not")(partial(_bitwise, "Not"))
for _name, _op in _COMPARISONS.items():
    maps(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _op))
for _name, _op in _LOGICAL.items():
    maps(f"__{_name}__.Tensor", f"__i{_name}__.Tensor", f"bitwise_{_name}.Tensor")(partial(_bitwise, _op))


def _logical(op: str, g: Builder, *operands: Value) -> Value:
    return _as_result(g, g.op(op, *(g.cast(operand, _BOOL) for operand in operands)))


for _name, _op in {**_LOGICAL, "not": "Not"}.items():
    maps(f"logical_{_name}")(partial(_logical, _op))


@maps("ne.Tensor", "ne.Scalar")
def not_equal(g: Builder, x: Value, y: Operand) -> Value:
    if g.dtype != _BOOL:
        raise Unmapped
    return g.op("Not", _compare("Equal", g, x, y))


def _times(g: Builder, operand: Operand, alpha: float) -> Value:
    value = g.scale(g.cast(operand), alpha) if isinstance(operand, Value) else g.constant(operand * alpha)
    value.dtype = g.dtype
    return value


@maps("add.Tensor", "add.Scalar")
def add(g: Builder, x: Operand, y: Operand, alpha: float) -> Value:
    return _numeric("Add", g, x, _times(g, y, alpha))


@maps("sub.Tensor", "sub.Scalar")
def sub(g: Builder, x: Operand, y: Operand, alpha: float) -> Value:
    return _apply("Sub", g, x, _times(g, y, alpha))


@maps("rsub.Tensor", "rsub.Scalar")
def rsub(g: Builder, x: Operand, y: Operand, alpha: float) -> Value:
    return sub(g, y, x, alpha)


@maps("square")
def square(g: Builder, x: Value) -> Value:
    x = g.cast(x)
    return g.op("Mul", x, x)


@maps("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(g: Builder, x: Operand, exponent: Operand) -> Value:
    if isinstance(x, Value) and exponent == 2:
        return square(g, x)
    if not g.dtype.is_floating_point():
        raise Unmapped
    return _apply("Pow", g, x, exponent)


@maps("rsqrt")
def rsqrt(g: Builder, x: Value) -> Value:
    return g.op("Reciprocal", _apply("Sqrt", g, x))


@maps("clamp", "clip", "hardtanh")
def clamp(g: Builder, x: Value, low: float | None, high: float | None) -> Value:
    return g.op("Clip", g.cast(x), *(None if bound is None else g.cast(bound) for bound in (low, high)))


@maps("clamp.Tensor", "clip.Tensor")
def clamp_between_tensors(g: Builder, x: Value, low: Value | None, high: Value | None) -> Value:
    x = g.cast(x)
    for op, bound in (("Max", low), ("Min", high)):
        x = x if bound is None else g.op(op, x, g.cast(bound))
    return x


maps("clamp_min")(lambda g, x, low: clamp(g, x, low, None))
maps("clamp_max")(lambda g, x, high: clamp(g, x, None, high))
maps("relu6")(lambda g, x: clamp(g, x, 0, 6))
maps("relu")(lambda g, x: g.op("Relu", x) if g.dtype.is_floating_point() else clamp(g, x, 0, None))
maps("leaky_relu")(lambda g, x, slope: g.op("LeakyRelu", x, alpha=float(slope)))
maps("hardsigmoid")(lambda g, x: g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
maps("gelu")(lambda g, x, approximate: g.op("Gelu", x, approximate=approximate))
maps("silu")(lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)))
maps("celu")(lambda g, x, alpha: g.op("Celu", x, alpha=float(alpha)))
maps("log_sigmoid")(lambda g, x: g.op("Neg", g.op("Softplus", g.op("Neg", x))))


@maps("elu")
def elu(g: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    curve = g.op("Elu", x, alpha=float(alpha))
    if input_scale != 1:  # It scales only the negative inputs.
        negative = g.scale(g.op("Sub", g.op("Exp", g.scale(x, input_scale)), g.constant(1)), alpha)
        curve = g.op("Where", g.op("Greater", x, g.constant(0)), x, negative)
    return g.scale(curve, scale)


@maps("softplus")
def softplus(g: Builder, x: Value, beta: float, threshold: float) -> Value:
    scaled = g.scale(x, beta)
    smooth = g.scale(g.op("Softplus", scaled), 1 / beta)
    # Past the threshold PyTorch returns x, which from the default on is what the formula rounds to.
    if threshold >= 20 and g.dtype != ir.DataType.DOUBLE:
        return smooth
    return g.op("Where", g.op("Greater", scaled, g.constant(threshold)), x, smooth)


@maps("prelu")
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    shape = [math.prod(shape_of(slope)), *[1] * (rank_of(x) - 2)] if rank_of(x) else []
    return g.op("PRelu", x, g.reshape(slope, shape))


@maps("glu")
def glu(g: Builder, x: Value, axis: int) -> Value:
    half = g.shape[axis]
    return g.op("Mul", g.slice(x, axis, 0, half), g.op("Sigmoid", g.slice(x, axis, half, 2 * half)))


@maps("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(g: Builder, condition: Value, x: Operand, y: Operand) -> Value:
    condition = g.cast(condition, _BOOL)
    if g.dtype == _BOOL:  # ONNX Runtime has no Where for booleans.
        otherwise = g.op("And", g.op("Not", condition), g.cast(y))
        return g.op("Or", g.op("And", condition, g.cast(x)), otherwise)
    return g.op("Where", condition, g.cast(x), g.cast(y))


@maps("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(g: Builder, x: Value, mask: Value, fill: Operand) -> Value:
    return where(g, mask, fill, x)


@maps("to.dtype", "to.dtype_layout", "to.device", "to.other", "_to_copy", "type_as")
def convert(g: Builder, x: Value, *_: object) -> Value:
    return g.cast(x)


@maps("clone", "contiguous", "detach", "alias", "lift_fresh", "positive")
@maps("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def unchanged(g: Builder, x: Value, *_: object) -> Value:
    """Dropout that would drop anything has been refused by now."""
    return x
