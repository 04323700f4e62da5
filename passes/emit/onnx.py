"""The way to engines that run the graph itself, in float, where other targets get TOSA."""

from collections.abc import Callable

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from ..base.program import Port, Segment, Signature
from ..graph.helpers import (
    attribute,
    axis_of,
    dtype_of,
    is_constant,
    is_float,
    op_name,
    operands,
    rank_of,
    shape_of,
)
from ..graph.host import to_proto
from ..graph.primitives import DIVISIONS, PRIMITIVES
from ..graph.provenance import source_of

# No op of the graph has changed its meaning since these. gpu:onnxruntime does without the later two.
PORTABLE_OPSET = 18
_OPSET_WITH_BOOLEAN_EXTREMES = 20
_OPSET_WITH_RMS_NORM = 23
_NEWER_ATTRIBUTES = {"AveragePool": ("dilations",), "Cast": ("saturate", "round_mode")}


def _has_plain_layer_norm(node: ir.Node) -> bool:
    x, *parameters = operands(node)
    normalized = shape_of(x)[axis_of(node) :]
    return (
        len(node.outputs) == 1
        and attribute(node, "stash_type") == ir.DataType.FLOAT
        and all(shape_of(parameter) == normalized for parameter in parameters)
    )


def _multiplies_computed_matrices(node: ir.Node) -> bool:
    x, y = operands(node)
    return not is_constant(y) and min(rank_of(x), rank_of(y)) > 1


KEPT_WHOLE: dict[str, Callable[[ir.Node], bool]] = {
    **dict.fromkeys(("Elu", "LeakyRelu", "LogSoftmax", "Relu", "Round", "Softplus"), lambda node: True),
    "LayerNormalization": _has_plain_layer_norm,
    "MatMul": _multiplies_computed_matrices,
}
"""Ops on floats that TOSA lacks and these engines have, each with the condition for leaving it alone."""

_OF_INTEGERS = DIVISIONS | {"DequantizeLinear", "QuantizeLinear"}
_OF_INTEGERS |= {"hilt.Cosine", "hilt.LinearResize", "hilt.NearestResize"}
OPS = (PRIMITIVES - _OF_INTEGERS) | KEPT_WHOLE.keys()
"""All that a program can hold."""

TYPES = frozenset(
    ir.DataType[name] for name in ("BOOL", "FLOAT", "FLOAT16", "INT8", "INT16", "INT32", "INT64", "UINT8")
)


def stays_whole(node: ir.Node) -> bool:
    condition = KEPT_WHOLE.get(op_name(node))
    return condition is not None and is_float(operands(node)[0]) and condition(node)


def emit_graph(model: ir.Model, inputs: Signature, outputs: Signature) -> Segment:
    graph = model.graph
    NameFixPass()(model)
    read = [(position, value) for position, value in enumerate(graph.inputs) if value.uses()]
    proto = to_proto(model)

    names = {value.name for _, value in read}
    declared = [value for value in proto.graph.input if value.name in names]
    proto.graph.ClearField("input")
    proto.graph.input.extend(declared)
    for index, (node, written) in enumerate(zip(graph, proto.graph.node, strict=True)):
        written.name = f"{source_of(node)[0]}#{index}"
        kept = [a for a in written.attribute if a.name not in _NEWER_ATTRIBUTES.get(node.op_type, ())]
        written.ClearField("attribute")
        written.attribute.extend(kept)
    set_opset(proto, max(map(_opset_for, graph), default=PORTABLE_OPSET))

    def port(position: int, value: ir.Value, signature: Signature) -> Port:
        name, dtype = signature[position]
        return Port(name, position, shape_of(value), dtype, dtype_of(value))

    return Segment(
        "onnx",
        proto.SerializeToString(),
        tuple(port(position, value, inputs) for position, value in read),
        tuple(port(position, value, outputs) for position, value in enumerate(graph.outputs)),
    )


def _opset_for(node: ir.Node) -> int:
    if node.op_type in ("ReduceMax", "ReduceMin") and node.outputs[0].dtype == ir.DataType.BOOL:
        return _OPSET_WITH_BOOLEAN_EXTREMES
    return _OPSET_WITH_RMS_NORM if node.op_type == "RMSNormalization" else PORTABLE_OPSET


def set_opset(proto: onnx.ModelProto, version: int) -> None:
    standard = onnx.helper.make_opsetid("", version)
    used = {node.domain for node in proto.graph.node} - {""}
    for owner in (proto, *proto.functions):
        others = [each for each in owner.opset_import if each.domain in used]
        owner.ClearField("opset_import")
        owner.opset_import.extend([standard, *others])
    proto.ir_version = onnx.helper.find_min_ir_version_for([standard])
