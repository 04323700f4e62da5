"""Fold a per-channel multiplication or addition into the layer before it.

    (x * W + B) * s  ->  x * (W * s) + B * s
    (x * W + B) + t  ->  x * W + (B + t)

A batch norm has been decomposed into just these two, and a MatMul's bias is the second.
"""

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..graph.builder import Builder
from ..graph.helpers import (
    attribute,
    constant_of,
    op_name,
    operands,
    produced_by,
    rank_of,
    shape_of,
    sole_consumer,
)
from ..graph.provenance import note_folded, source_of
from ..graph.rewrite import rewrite
from ..quantization.predicates import SMALLEST_MASK

_CHANNEL_AXES = {"Conv": 1, "ConvTranspose": 1, "hilt.Linear": -1}


def fold_affine(model: ir.Model) -> None:
    rewrite(model, dict.fromkeys(("Add", "Sub", "Mul"), _fold))


def _fold(b: Builder, node: ir.Node, first: ir.Value, second: ir.Value) -> ir.Value | None:
    if constant_of(first) is not None and node.op_type != "Sub":
        first, second = second, first
    layer = produced_by(first, *_CHANNEL_AXES)
    if layer is None or sole_consumer(first) is None or shape_of(first) != shape_of(node.outputs[0]):
        return None
    x, weight_value, bias_value = operands(layer)
    weight, bias = constant_of(weight_value), constant_of(bias_value)
    term = _per_channel(second, first, _CHANNEL_AXES[op_name(layer)])
    if weight is None or bias is None or term is None:
        return None
    if node.op_type == "Mul":
        weight_value, bias = b.constant(_scaled(layer, weight, term)), bias * term
    else:
        bias = bias + term if node.op_type == "Add" else bias - term
    b.source = source_of(layer)
    note_folded(node, layer)
    return b(op_name(layer), x, weight_value, bias, **layer.attributes)


def _scaled(layer: ir.Node, weight: Array, factors: Array) -> Array:
    """Weights start with the output channel, or if transposed with the group, the input and the output."""
    groups, inputs = 1, 1
    if layer.op_type == "ConvTranspose":
        groups = attribute(layer, "group")
        inputs = len(weight) // groups
    grouped = weight.reshape(groups, inputs, len(factors) // groups, -1)
    scaled: Array = grouped * factors.reshape(groups, 1, -1, 1)
    return scaled.reshape(weight.shape)


def _per_channel(value: ir.Value, data: ir.Value, axis: int) -> Array | None:
    """One number per channel of `data`, if `value` is a constant that varies along no other axis."""
    array = constant_of(value)
    # A mask stays a term of its own, which quantization can saturate.
    if array is None or not (np.abs(array) < SMALLEST_MASK).all():
        return None
    shape = (1,) * (rank_of(data) - array.ndim) + array.shape
    return np.broadcast_to(array.reshape(-1), shape_of(data)[axis]) if array.size == shape[axis] else None
