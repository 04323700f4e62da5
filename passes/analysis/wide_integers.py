"""TOSA computes int64, uint32 and uint64 in int32. Whether that is enough shows only on the inputs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..base.errors import InputError
from ..base.program import Array
from ..graph.helpers import op_name
from ..graph.host import computing, deserialized, in_graph_types, runner_for, serialized
from ..graph.provenance import source_of

_WIDE = {ir.DataType.INT64, ir.DataType.UINT32, ir.DataType.UINT64}
_GROWING = {
    *("Abs", "Add", "Cast", "Div", "MatMul", "Mul", "Neg", "Pow", "ReduceProd", "ReduceSum", "Sub"),
    "hilt.Linear",
}
_INT32 = np.iinfo(np.int32)


def wide_integer_graph(model: ir.Model) -> bytes | None:
    """A graph of the results that may not fit, in the order of their making. None if there are none."""
    if not _at_risk(model.graph):
        return None
    model = model.clone()
    return serialized(computing(model, _at_risk(model.graph)))


def require_int32_range(graph: bytes, inputs: Sequence[Array], target: str) -> None:
    model = deserialized(graph)
    arrays = runner_for(model)(in_graph_types(model, inputs))
    for value, array in zip(model.graph.outputs, map(np.asarray, arrays), strict=True):
        beyond = array[(array > _INT32.max) | (array.astype(np.int64) < _INT32.min)]
        if beyond.size and (node := value.producer()):
            raise InputError(
                "{} ({}) gives {} for these inputs, ".format(*source_of(node), beyond[0])
                + f"which does not fit the int32 in which {target} computes {array.dtype}; "
                "use smaller values, or a target that keeps 64 bits, such as gpu:cuda"
            )


def _at_risk(graph: ir.Graph) -> list[ir.Value]:
    return [
        node.outputs[0]
        for node in graph
        if node.outputs[0].dtype in _WIDE and op_name(node) in _GROWING and not _only_widens(node)
    ]


def _only_widens(node: ir.Node) -> bool:
    dtype = node.inputs[0].dtype if node.inputs[0] else None
    is_exact = dtype is not None and not dtype.is_floating_point()
    return op_name(node) == "Cast" and is_exact and node.outputs[0].dtype == ir.DataType.INT64
