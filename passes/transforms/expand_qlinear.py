"""Spell the ops that compute on quantized tensors as DequantizeLinear, a float op and QuantizeLinear.

These are ONNX's QLinear ops, and those of ONNX Runtime's domain, which its quantizer writes. ONNX cannot
infer the shapes of the latter, so this pass comes before any that needs shapes.
"""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.builder import Builder
from ..graph.helpers import attribute, dtype_of, rank_of, shape_of
from ..graph.rewrite import Rule, rewrite

_FIRST_ONE_AXIS_SOFTMAX = 13


def expand_qlinear(model: ir.Model) -> None:
    rewrite(model, RULES)


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {name: given for name, given in node.attributes.items() if name != "channels_last"}


def _real(b: Builder, stored: Any, scale: Any, zero_point: Any = None, axis: int = 1) -> ir.Value:
    scale = b.cast(scale, np.float32)
    if rank_of(scale) > 1:  # by row or column, and by batch too
        offset = 0 if zero_point is None else b.cast(zero_point, np.float32)
        return b("Mul", b("Sub", b.cast(stored, np.float32), offset), scale)
    if zero_point is not None and shape_of(zero_point) != shape_of(scale):
        shape = np.broadcast_shapes(shape_of(scale), shape_of(zero_point))
        scale, zero_point = (b("Expand", value, list(shape)) for value in (scale, zero_point))
    return b("DequantizeLinear", stored, scale, zero_point, axis=axis)


def _stored(b: Builder, real: ir.Value, scale: Any, zero_point: Any, like: Any) -> ir.Value:
    if zero_point is None:
        zero_point = np.zeros(shape_of(scale), dtype_of(like))
    return b("QuantizeLinear", real, b.cast(scale, np.float32), zero_point)


def _padded(inputs: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    return (*inputs, *[None] * (count - len(inputs)))


def _conv(b: Builder, node: ir.Node, *inputs: Any) -> ir.Value:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero_point, bias = _padded(inputs, 9)
    real = _real(b, x, x_scale, x_zero), _real(b, weight, weight_scale, weight_zero, axis=0)
    if bias is not None:
        bias = _real(b, bias, b("Mul", b.reshape(x_scale, ()), weight_scale), axis=0)
    return _stored(b, b("Conv", *real, bias, **_attributes(node)), scale, zero_point, x)


def _binary(op: str, b: Builder, node: ir.Node, *inputs: Any) -> ir.Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero_point = _padded(inputs, 8)
    # Only a matrix product has more than one scale: by row on the left, and by column on the right.
    left = _real(b, x, x_scale, x_zero, axis=max(rank_of(x) - 2, 0))
    right = _real(b, y, y_scale, y_zero, axis=max(rank_of(y) - 1, 0))
    return _stored(b, b(op, left, right), scale, zero_point, x)


def _gemm(b: Builder, node: ir.Node, *inputs: Any) -> ir.Value:
    x, x_scale, x_zero, y, y_scale, y_zero, bias, scale, zero_point = _padded(inputs, 9)
    real = _real(b, x, x_scale, x_zero), _real(b, y, y_scale, y_zero, 0 if attribute(node, "transB") else 1)
    if bias is not None:
        steps = b("Mul", b("Mul", b.reshape(x_scale, ()), y_scale), attribute(node, "alpha", 1.0))
        bias = b("Mul", b.cast(bias, np.float32), steps)
    result = b("Gemm", *real, bias, **_attributes(node))
    return result if scale is None else _stored(b, result, scale, zero_point, x)


def _unary(op: str, b: Builder, node: ir.Node, *inputs: Any) -> ir.Value:
    x, x_scale, x_zero, scale, zero_point = _padded(inputs, 5)
    real, last = _real(b, x, x_scale, x_zero), rank_of(x) - 1
    if attribute(node, "channels_last"):
        result = b(op, b.transpose(real, [0, last, *range(1, last)]), **_attributes(node))
        result = b.transpose(result, [0, *range(2, last + 1), 1])
    else:
        result = b(op, real, **_attributes(node))
    return _stored(b, result, scale, zero_point, x)


def _softmax(b: Builder, node: ir.Node, *inputs: Any) -> ir.Value:
    x, x_scale, x_zero, scale, zero_point = _padded(inputs, 5)
    real, axis = _real(b, x, x_scale, x_zero), attribute(node, "axis", -1) % rank_of(x)
    if attribute(node, "opset", _FIRST_ONE_AXIS_SOFTMAX) < _FIRST_ONE_AXIS_SOFTMAX:
        real = b.reshape(real, [*shape_of(x)[:axis], int(np.prod(shape_of(x)[axis:]))])
    return _stored(b, b.reshape(b("Softmax", real, axis=axis), shape_of(x)), scale, zero_point, x)


def _concat(b: Builder, node: ir.Node, scale: ir.Value, zero_point: ir.Value, *triples: Any) -> ir.Value:
    parts = [_real(b, *triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _stored(b, b.concat(parts, attribute(node, "axis")), scale, zero_point, triples[0])


def _where(b: Builder, node: ir.Node, condition: ir.Value, *inputs: Any) -> ir.Value:
    result = b("Where", condition, _real(b, *inputs[:3]), _real(b, *inputs[3:6]))
    return _stored(b, result, inputs[6], inputs[7], inputs[0])


def _standard(b: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
    return b(node.op_type, *inputs, **_attributes(node))


RULES: dict[str, Rule] = {
    "QLinearConv": _conv,
    "QLinearMatMul": partial(_binary, "MatMul"),
    "com.microsoft.DequantizeLinear": _standard,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QuantizeLinear": _standard,
    **{f"com.microsoft.QLinear{op}": partial(_binary, op) for op in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{op}": partial(_unary, op)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}
