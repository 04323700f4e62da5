"""The long tail of ATen ops, through torch.onnx. It sees only the calls that have no mapping."""

import importlib.util
import re
from collections.abc import Sequence
from traceback import walk_tb
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass
from torch.fx import Node

from hilt.passes.base.errors import ConfigError, Refusal, UnsupportedModel
from hilt.passes.graph.helpers import bodies_of
from hilt.passes.graph.provenance import set_source, source_of

from ..files import first_line
from ..onnx.opset import convert_opset
from .builder import Builder
from .exported import op_name, origin, quietly, results_of, schema_of
from .unmapped import Call, Group, is_plain
from .verify import Seen, disagreement

_NATIVE_OPSET = 18
"""torch.onnx's functions are written for it, so asking for it involves no other converter."""


def translate(model: ir.Model, groups: Sequence[Group], seen: Seen) -> None:
    """Put torch.onnx's translation of each group in the place of its stand-ins."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ConfigError(
            "this model has ops that need onnxscript, which is not installed; "
            "install pytest-hilt with its 'torch' extra, or run `pip install onnxscript`"
        )
    refusals = []
    for group, result in zip(groups, _translations(groups), strict=True):
        if not isinstance(result, ir.Model):
            refusals += result
        elif reason := disagreement(group, result, seen):
            refusals += _refusals(group.calls, reason)
        else:
            _splice(group, result.graph)
            model.opset_imports.update(result.opset_imports)
    if refusals:
        raise UnsupportedModel("hilt", list(dict.fromkeys(refusals)))


class _CallModule(torch.nn.Module):
    """As a module of its own, a call leaves its number in the nodes that it becomes."""

    def forward(self, call: Call, values: dict[Node, Any]) -> Any:
        node = call.node
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), (call.constants | values).__getitem__)
        target: Any = node.target
        return target(*args, **kwargs)


class _Groups(torch.nn.Module):
    """Groups side by side, since each export takes most of a second."""

    def __init__(self, groups: Sequence[Group]) -> None:
        super().__init__()
        self.groups = groups
        self.calls = [call for group in groups for call in group.calls]
        self.unmapped = torch.nn.ModuleList(_CallModule() for _ in self.calls)

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        fed = dict(zip((port for group in self.groups for port in group.inputs), inputs, strict=True))
        results: dict[ir.Value | None, Any] = {}
        for call, module in zip(self.calls, self.unmapped, strict=True):
            values = {
                operand: fed[call, index] if (call, index) in fed else results[value]
                for index, (operand, value) in enumerate(
                    zip(call.operands, call.stand_in.inputs, strict=True)
                )
            }
            if (schema := schema_of(call.node)) and schema.is_mutable:
                values = {operand: tensor.clone() for operand, tensor in values.items()}
            results.update(zip(call.stand_in.outputs, results_of(module(call, values)), strict=True))
        return [results[call.stand_in.outputs[i]] for group in self.groups for call, i in group.outputs]

    def call_named_in(self, scopes: object) -> Call | None:
        found = re.search(r"unmapped\.(\d+)", str(scopes))
        return self.calls[int(found[1])] if found else None


def _translations(groups: Sequence[Group]) -> list[ir.Model | list[Refusal]]:
    module = _Groups(groups)
    try:
        model = _export(module)
    except Exception as error:  # PyTorch's exporters raise errors of every kind.
        if len(groups) == 1:
            return [_untranslatable(module, error)]
        return _translations(groups[: len(groups) // 2]) + _translations(groups[len(groups) // 2 :])
    InlinePass()(model)
    for node in reversed(model.graph):
        _record_source(node, module)
    convert_opset(model)
    inputs, outputs = iter(model.graph.inputs), iter(model.graph.outputs)
    graphs = [
        ir.convenience.extract(
            model.graph, [next(inputs) for _ in group.inputs], [next(outputs) for _ in group.outputs]
        )
        for group in groups
    ]
    for group, graph in zip(groups, graphs, strict=True):
        _conform_results(group, graph)
    return [ir.Model(graph, ir_version=onnx.IR_VERSION) for graph in graphs]


def _conform_results(group: Group, graph: ir.Graph) -> None:
    """torch.onnx declares PyTorch's types and shapes, even where it drops an axis of 1 or a promotion."""
    for node in graph:
        for value in node.outputs:
            value.type = value.shape = None
    for position, (call, index) in enumerate(group.outputs):
        example = results_of(call.node.meta["val"])[index]
        g = Builder(graph, f"result{position}", origin(call.node), example)
        result = g.op("Cast", graph.outputs[position], to=int(g.dtype))
        if is_plain(example):
            result = g.reshape(result, g.shape)
        result.dtype = g.dtype
        result.shape = ir.Shape([size if isinstance(size, int) else None for size in g.shape])
        graph.outputs[position] = result


def _export(module: _Groups) -> ir.Model:
    examples = [call.operands[index].meta["val"] for group in module.groups for call, index in group.inputs]
    with torch.no_grad(), quietly():
        inputs = tuple(torch.empty(example.shape, dtype=example.dtype) for example in examples)
        program = torch.export.export(module, inputs, strict=False)
        exported = torch.onnx.export(
            program, dynamo=True, opset_version=_NATIVE_OPSET, optimize=False, verbose=False
        )
    assert exported is not None
    model: ir.Model = exported.model
    if len(model.graph.outputs) != sum(len(group.outputs) for group in module.groups):
        raise ValueError("its translation has another number of results")
    return model


def _record_source(node: ir.Node, module: _Groups) -> None:
    call = module.call_named_in(node.metadata_props.get("pkg.torch.onnx.name_scopes"))
    # A constant that the exporter made belongs to the node that reads it.
    reader = next((use.node for value in node.outputs for use in value.uses()), node)
    source = origin(call.node) if call else source_of(reader)
    inner = [step for body in bodies_of(node) for step in ir.traversal.RecursiveGraphIterator(body)]
    for step in (node, *inner):
        step.metadata_props.clear()  # The rest is stack traces.
        set_source(step, *source)


def _splice(group: Group, translation: ir.Graph) -> None:
    anchor = group.outputs[0][0].stand_in
    graph = anchor.graph
    assert graph is not None
    nodes, constants = list(translation), list(translation.initializers.values())
    operands = [call.stand_in.inputs[index] for call, index in group.inputs]
    inputs, outputs = dict(zip(translation.inputs, operands, strict=True)), list(translation.outputs)
    for owned in (translation.inputs, translation.outputs, translation.initializers):
        owned.clear()
    translation.remove(nodes)
    for value in (*constants, *(value for node in nodes for value in node.outputs)):
        value.name = f"{anchor.name}/{value.name}"
    for constant in constants:
        graph.register_initializer(constant)
    graph.insert_before(anchor, nodes)
    for value, operand in inputs.items():
        value.replace_all_uses_with(operand or value)
    for value, (call, index) in zip(outputs, group.outputs, strict=True):
        call.stand_in.outputs[index].replace_all_uses_with(value, replace_graph_outputs=True)


def _untranslatable(module: _Groups, error: BaseException) -> list[Refusal]:
    while error.__cause__:
        error = error.__cause__
    held = [frame.f_locals.get("node") for frame, _ in walk_tb(error.__traceback__)]
    scopes = [node.meta.get("nn_module_stack") for node in held if isinstance(node, Node)]
    failed = [call for call in map(module.call_named_in, scopes) if call][-1:]
    return _refusals(failed or module.calls, f"torch.onnx cannot translate it: {first_line(error)}")


def _refusals(calls: Sequence[Call], reason: str) -> list[Refusal]:
    """Calls that only handle Python numbers are named where there is no other."""
    named = [call.node for call in calls if schema_of(call.node)] or [call.node for call in calls]
    return [Refusal(op_name(node), origin(node)[0], reason) for node in named]
