"""Fold a per-channel multiplication or addition into the layer before it.

    (x * W + B) * s  ->  x * (W * s) + B * s
    (x * W + B) + t  ->  x * W + (B + t)

A batch norm has been decomposed into just these two, and a MatMul's bias is the second.
"""

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .graph import constant_of, op_name, operands, produced_by, rank_of, shape_of, sole_consumer
from .program import Array
from .provenance import source_of
from .rewrite import rewrite

# By layer: the channel axis of its output, and the output-channel axis of its weights.
_CHANNEL_AXES = {"Conv": (1, 0), "hilt.Linear": (-1, 0)}


def fold_affine(model: ir.Model) -> None:
    rewrite(model, dict.fromkeys(("Add", "Sub", "Mul"), _fold))


def _fold(b: Builder, node: ir.Node, first: ir.Value, second: ir.Value) -> ir.Value | None:
    if constant_of(first) is not None and node.op_type != "Sub":
        first, second = second, first
    layer = produced_by(first, *_CHANNEL_AXES)
    if layer is None or sole_consumer(first) is None or shape_of(first) != shape_of(node.outputs[0]):
        return None
    data_axis, weight_axis = _CHANNEL_AXES[op_name(layer)]
    x, weight_value, bias_value = operands(layer)
    weight, bias = constant_of(weight_value), constant_of(bias_value)
    term = _per_channel(second, first, data_axis)
    if weight is None or bias is None or term is None:
        return None
    if node.op_type == "Mul":
        along_channels = [-1 if axis == weight_axis else 1 for axis in range(weight.ndim)]
        weight_value, bias = b.constant(weight * term.reshape(along_channels)), bias * term
    else:
        bias = bias + term if node.op_type == "Add" else bias - term
    b.source = source_of(layer)
    return b(op_name(layer), x, weight_value, bias, **layer.attributes)


def _per_channel(value: ir.Value, data: ir.Value, axis: int) -> Array | None:
    """One number per channel of `data`, if `value` is a finite constant that varies along no other axis."""
    array = constant_of(value)
    if array is None or not np.isfinite(array).all():
        return None
    shape = (1,) * (rank_of(data) - array.ndim) + array.shape
    return np.broadcast_to(array.reshape(-1), shape_of(data)[axis]) if array.size == shape[axis] else None
