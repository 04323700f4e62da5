"""Compute in float32 where the target has no use for a model's other float types."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from ..base.errors import Refusal, UnsupportedModel
from ..base.program import Array
from ..graph.rewrite import rewrite
from . import fold_constants

_FLOAT32 = ir.DataType.FLOAT


def narrow_floats(model: ir.Model, types: Collection[ir.DataType]) -> None:
    """Turn every tensor of one of `types` into float32. The program's ports convert at the edges."""
    retype_floats(model, types)
    rewrite(model, {"Cast": fold_constants.RULES["Cast"]})


def retype_floats(model: ir.Model, types: Collection[ir.DataType]) -> None:
    for graph in model.graphs():
        values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        for value in values:
            if value.dtype in types:
                value.type = ir.TensorType(_FLOAT32)
                if value.const_value is not None:
                    value.const_value = _narrowed(value.const_value, value.name)
        for node in graph:
            _narrow_attributes(node, types)


def _narrow_attributes(node: ir.Node, types: Collection[ir.DataType]) -> None:
    """Also those of a node that will be refused, or the graph would not be valid until then."""
    for name, each in list(node.attributes.items()):
        if name in ("to", "dtype") and each.type == ir.AttributeType.INT and each.value in types:
            node.attributes[name] = ir.AttrInt64(name, _FLOAT32)
        elif each.type == ir.AttributeType.TENSOR and each.value.dtype in types:
            node.attributes[name] = ir.AttrTensor(name, _narrowed(each.value, each.value.name))


def _narrowed(tensor: ir.TensorProtocol, name: str | None) -> ir.Tensor[Array]:
    with np.errstate(over="ignore"):
        return ir.Tensor(tensor.numpy().astype(np.float32), name=name)


def refuse_beyond_float32(graph: ir.Graph, inputs: Sequence[Array], target: str) -> None:
    """A model whose inputs need the range of float64 cannot be narrowed."""
    refusals = []
    for value, array in zip(graph.inputs, inputs, strict=True):
        if value.uses() and array.dtype == np.float64:
            peak = np.abs(array[np.isfinite(array)]).max(initial=0)
            if peak > np.finfo(np.float32).max:
                reason = f"TOSA has no float64, and float32 cannot hold values as large as its {peak:.3g}"
                refusals.append(Refusal("input", value.name or "", reason))
    if refusals:
        raise UnsupportedModel(target, refusals)
