"""Compute in float32 where the target has no use for a model's other float types."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from .graph import attribute, op_name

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
