"""Compute in float32 where the target has no use for a model's other float types."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from . import fold_constants
from .errors import Refusal, UnsupportedModel
from .graph import attribute, op_name
from .program import Array
from .rewrite import rewrite

_FLOAT32 = ir.DataType.FLOAT


def narrow_floats(model: ir.Model, types: Collection[ir.DataType]) -> None:
    """Turn every tensor of one of `types` into float32. The program's ports convert at the edges."""
    graph = model.graph
    values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
    for value in values:
        if value.dtype in types:
            value.type = ir.TensorType(_FLOAT32)
            if value.const_value is not None:
                with np.errstate(over="ignore"):
                    value.const_value = ir.Tensor(
                        value.const_value.numpy().astype(np.float32), name=value.name
                    )
    for node in graph:
        if op_name(node) == "Cast" and attribute(node, "to") in types:
            node.attributes["to"] = ir.AttrInt64("to", _FLOAT32)
    rewrite(model, {"Cast": fold_constants.RULES["Cast"]})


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
