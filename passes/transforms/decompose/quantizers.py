"""ONNX's quantizers, and its products of integers.

For float targets they become exact arithmetic. Integer targets keep a QuantizeLinear or DequantizeLinear,
with a constant float32 scale and a constant zero point, both of rank 0.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import (
    attribute,
    axis_of,
    dtype_of,
    is_constant,
    operands,
    rank_of,
    scalar_of,
    shape_of,
)
from hilt.passes.graph.rewrite import Rule

from .rounding import quotient, saturated, whole

_STEP_TYPES = (np.int8, np.uint8, np.int16, np.uint16)
_BEYOND_ANY_STEP = 2.0**17
_WHOLE_IN_FLOAT32 = 2**24


def _float32(b: Builder, x: ir.Value) -> ir.Value:
    return b.cast(x, np.float32)


def _spread(b: Builder, node: ir.Node, parameter: ir.Value, x: ir.Value) -> ir.Value:
    """A scale or zero point, for the tensor, an axis or blocks, in float32 and ready to broadcast."""
    parameter = _float32(b, parameter)
    if math.prod(shape_of(parameter)) == 1:
        return b.reshape(parameter, ())
    axis, shape = axis_of(node), shape_of(x)
    if block := attribute(node, "block_size"):
        return b("Gather", parameter, np.arange(shape[axis]) // block, axis=axis)
    if shape_of(parameter) != (shape[axis],):
        raise Refused(f"it has {list(shape_of(parameter))} scales for an axis of {shape[axis]}")
    return b.reshape(parameter, [shape[axis]] + [1] * (len(shape) - axis - 1))


def _require_steps(stored: ir.Value, *also: type) -> None:
    if dtype_of(stored) not in (*_STEP_TYPES, *also):
        raise Refused(f"TOSA has no tensors of {str(stored.dtype).lower()}")


def _require_float32_division(node: ir.Node) -> None:
    if attribute(node, "precision") not in (0, ir.DataType.FLOAT):
        raise Refused("hilt divides by the scale in float32, and its `precision` asks for another type")


def _quantize(
    b: Builder, node: ir.Node, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
) -> ir.Value:
    _require_steps(node.outputs[0])
    _require_float32_division(node)
    steps = whole(b, quotient(b, _float32(b, x), _spread(b, node, scale, x), _BEYOND_ANY_STEP))
    if zero_point is not None:
        steps = b("Add", steps, _spread(b, node, zero_point, x))
    return saturated(b, steps, dtype_of(node.outputs[0]))


def _dequantize(
    b: Builder, node: ir.Node, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
) -> ir.Value:
    if not is_constant(x):
        _require_steps(x, np.int32)
    steps = _float32(b, x)
    if zero_point is not None:
        steps = b("Sub", steps, _spread(b, node, zero_point, x))
    return b.cast(b("Mul", steps, _spread(b, node, scale, x)), dtype_of(node.outputs[0]))


def _dynamic_quantize(b: Builder, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    flat = b.reshape(x, [math.prod(shape_of(x))])
    low = b("Min", b("ReduceMin", flat, keepdims=0), 0)
    span = b("Sub", b("Max", b("ReduceMax", flat, keepdims=0), 0), low)
    step = quotient(b, span, b.constant(255, np.float32), 1e30)
    scale = b("Where", b("Equal", span, 0), 1, step)
    zero_point = b("QuantizeLinear", b("Neg", low), scale)
    return [b("QuantizeLinear", x, scale, zero_point), scale, zero_point]


def _centred(b: Builder, x: ir.Value, zero_point: ir.Value | None, trailing_axes: int) -> ir.Value:
    """In float32. A vector of zero points runs along the axis that has `trailing_axes` after it."""
    if zero_point is None:
        return _float32(b, x)
    if rank_of(zero_point) == 1:
        size = shape_of(zero_point)[0]
        zero_point = b.reshape(zero_point, [size] + [1] * trailing_axes if size > 1 else [])
    return b("Sub", _float32(b, x), _float32(b, zero_point))


def _exact_product(b: Builder, multiply: Callable[[ir.Value], ir.Value], x: ir.Value, depth: int) -> ir.Value:
    """`multiply` sums `depth` products of numbers up to 255. Digits of `x` keep the sums whole in float32."""
    bits = (_WHOLE_IN_FLOAT32 // (255 * max(depth, 1))).bit_length() - 1
    if bits < 1:
        raise Refused(f"it sums {depth:,} products, which could overflow int32")
    parts = []
    for position in range(0, 8, bits):
        digit = x
        if position + bits < 8:
            x = b("Floor", b("Mul", x, 2.0**-bits))
            digit = b("Sub", digit, b("Mul", x, 2**bits))
        part = b.cast(multiply(digit), np.int32)
        parts.append(b("Mul", part, 2**position) if position else part)
    total = parts.pop()
    for part in reversed(parts):
        total = b("Add", total, part)
    return total


def _matmul_integer(
    b: Builder, node: ir.Node, x: ir.Value, y: ir.Value, x_zero: Any = None, y_zero: Any = None
) -> ir.Value:
    left, right = _centred(b, x, x_zero, 1), _centred(b, y, y_zero, 0)
    return _exact_product(b, lambda digit: b("MatMul", digit, right), left, shape_of(x)[-1])


def _conv_integer(
    b: Builder, node: ir.Node, x: ir.Value, weight: ir.Value, x_zero: Any = None, weight_zero: Any = None
) -> ir.Value:
    data, kernel = _centred(b, x, x_zero, 0), _centred(b, weight, weight_zero, rank_of(weight) - 1)
    depth = math.prod(shape_of(weight)[1:])
    return _exact_product(b, lambda digit: b("Conv", digit, kernel, **node.attributes), data, depth)


def _scalar_parameters(
    b: Builder, stored: ir.Value, scale: ir.Value, zero_point: ir.Value | None
) -> tuple[ir.Value, ir.Value]:
    if not all(is_constant(value) for value in (scale, zero_point) if value is not None):
        raise Refused("an integer target needs its scale and zero point as constants; make them initializers")
    step, zero = scalar_of(scale), 0 if zero_point is None else scalar_of(zero_point)
    if step is None or zero is None:
        raise Refused("on an integer target only weights can have more than one scale")
    if not 0 < step < math.inf:
        raise Refused(f"an integer target needs a positive scale, not {step}")
    dtype = dtype_of(stored)
    if dtype not in (np.int8, np.uint8) and (dtype != np.int16 or zero != 0):
        raise Refused(
            "an integer target has int8, uint8, and int16 with zero point 0, "
            f"not {str(stored.dtype).lower()} with zero point {zero:g}"
        )
    return b.constant(step, np.float32), b.constant(zero, dtype)


def _is_scalar_form(node: ir.Node, real: ir.Value) -> bool:
    _, *parameters = operands(node)
    all_float32 = dtype_of(real) == dtype_of(parameters[0]) == np.float32
    return all_float32 and [rank_of(value) for value in parameters] == [0, 0] and not node.attributes


def _keep_quantize(
    b: Builder, node: ir.Node, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
) -> ir.Value | None:
    _require_float32_division(node)
    parameters = _scalar_parameters(b, node.outputs[0], scale, zero_point)
    return None if _is_scalar_form(node, x) else b("QuantizeLinear", _float32(b, x), *parameters)


def _keep_dequantize(
    b: Builder, node: ir.Node, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
) -> ir.Value | None:
    if is_constant(x):
        return _dequantize(b, node, x, scale, zero_point)
    parameters = _scalar_parameters(b, x, scale, zero_point)
    if _is_scalar_form(node, node.outputs[0]):
        return None
    return b.cast(b("DequantizeLinear", x, *parameters), dtype_of(node.outputs[0]))


def _refusing(reason: str) -> Rule:
    def refuse(*_: object) -> None:
        raise Refused(reason)

    return refuse


FLOAT_RULES: dict[str, Rule] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QuantizeLinear": _quantize,
}

_NO_ACCUMULATOR = _refusing("hilt gives out raw accumulators on tosa-fp only; quantize the model statically")

INTEGER_RULES: dict[str, Rule] = {
    "ConvInteger": _NO_ACCUMULATOR,
    "DequantizeLinear": _keep_dequantize,
    "DynamicQuantizeLinear": _refusing(
        "an integer target needs constant scales; quantize the model statically"
    ),
    "MatMulInteger": _NO_ACCUMULATOR,
    "QuantizeLinear": _keep_quantize,
}
