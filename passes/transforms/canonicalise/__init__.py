"""Bring an imported graph to the form that the other passes rely on.

Functions, branches and loops are written out, nodes are in order and know their source, shapes are static,
constants are folded, and each output has an Identity of its own, so any other value can be replaced freely.
"""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass, TopologicalSortPass

from hilt.passes.base.errors import InputError, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.graph.builder import fresh_name
from hilt.passes.graph.helpers import bodies_of
from hilt.passes.graph.inference import TooSmall
from hilt.passes.graph.limits import TooLarge
from hilt.passes.graph.provenance import refusal, set_source, source_of
from hilt.passes.graph.rewrite import refusal_of
from hilt.passes.graph.validity import Invalid, check_dividends

from ..fold_constants import fold_constants
from .fix_inputs import fix_inputs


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
    check_dividends(graph, inputs)
    fix_inputs(model, inputs)
    nodes = list(graph)  # the source model also runs those that folding leaves unused
    fold_constants(model)
    _stop_if_nothing_can_run(nodes)
    RemoveUnusedNodesPass()(model)


def _stop_if_nothing_can_run(nodes: Sequence[ir.Node]) -> None:
    """Other refusals are the target's, and leave the node to the host if the user allows that."""
    for node in nodes:
        if isinstance(refused := refusal_of(node), Invalid):
            name, op = source_of(node)
            raise InputError(
                f"the model is not valid at {name} ({op}): {refused}; correct it, or export it again"
            )
        if isinstance(refused, TooSmall) and not bodies_of(node):  # whose branch may never be taken
            name, op = source_of(node)
            raise InputError(f"{name} ({op}) cannot run, since {refused}; give the model longer inputs")
        if isinstance(refused, TooLarge):
            raise UnsupportedModel("hilt", [refusal(node, str(refused))], TooLarge.CURE)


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
