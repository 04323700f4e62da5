"""Bring an imported graph to the form that the other passes rely on.

Functions, branches and loops are written out, nodes are in order and know their source, shapes are static,
constants are folded, and each output has an Identity of its own, so any other value can be replaced freely.
"""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass, TopologicalSortPass

from .builder import fresh_name
from .fix_inputs import fix_inputs
from .fold_constants import fold_constants
from .program import Array
from .provenance import set_source, source_of


def canonicalise(model: ir.Model, inputs: Sequence[Array]) -> None:
    graph = model.graph
    InlinePass()(model)
    TopologicalSortPass()(model)
    RemoveUnusedNodesPass()(model)
    model.ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for(_opset_ids(model), True))
    for node in graph:
        set_source(node, *source_of(node))
    names = [value.name for value in graph.outputs]
    for value in graph.initializers.values():
        if value.const_value is not None:
            value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
    declared_types = [value.type for value in graph.outputs]
    # What a file declares may be stale, or hold for other input shapes.
    for node in graph:
        for value in node.outputs:
            value.type = value.shape = None
    _give_outputs_an_identity(graph, names, declared_types)
    fix_inputs(model, inputs)
    fold_constants(model)
    RemoveUnusedNodesPass()(model)


def _give_outputs_an_identity(
    graph: ir.Graph, names: Sequence[str | None], types: Sequence[ir.TypeProtocol | None]
) -> None:
    taken = {value.name for value in graph.inputs}
    for index, name in enumerate(names):
        value = graph.outputs[index]
        unique = name if name not in taken else f"{name}:{index}"
        taken.add(unique)
        if not value.is_graph_input():
            value.name = fresh_name(graph)
        identity = ir.node(
            "Identity", [value], outputs=[ir.val(unique, type=types[index])], name=fresh_name(graph)
        )
        set_source(identity, name or f"output {index}", "output")
        graph.append(identity)
        graph.outputs[index] = identity.outputs[0]


def _opset_ids(model: ir.Model) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()]
