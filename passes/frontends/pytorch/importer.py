"""From ATen calls to ONNX: each by its mapping, or else through torch.onnx."""

import operator
from collections import abc
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import OPSET, bodies_of, mark_state, operands
from hilt.passes.graph.provenance import set_source, source_of

from ..files import first_line
from . import (  # noqa: F401
    ops_composed,
    ops_division,
    ops_elementwise,
    ops_indexing,
    ops_layers,
    ops_linear_algebra,
    ops_movement,
    ops_ordering,
    ops_quantizers,
    ops_reductions,
    ops_special,
    ops_windows,
)
from .aliases import Aliases, NeedsFunctional, hides_a_view
from .builder import Builder, Unmapped, mapping_of, typed
from .exported import (
    Trace,
    bound_arguments,
    op_name,
    origin,
    quietly,
    results_of,
    tensor_outputs,
    trace_of,
)
from .fallback import translate
from .ops_control import CONTROL_FLOW
from .outputs import Kept
from .tensors import to_numpy
from .unmapped import DOMAIN, Call, groups_of, is_plain
from .verify import observe

_STATE, _UNKEPT = "state", "unkept_state"


def import_program(
    name: str, program: ExportedProgram, nodes: Sequence[Node | None], inputs: Sequence[Array], kept: Kept
) -> ir.Model:
    """`nodes` holds each input's placeholder, or None where tracing took the input as a constant."""
    if not tensor_outputs(program, program.graph_signature.output_specs):
        raise InputError(f"{name} returns no tensor; return tensors, or tuples, lists or dicts of them")
    try:
        model, unmapped = _import(trace := trace_of(program), kept)
    except NeedsFunctional:
        program = _functional(name, program)
        model, unmapped = _import(trace := trace_of(program), kept, is_functional=True)
    if groups := unmapped and groups_of(unmapped, _used_values(model.graph)):
        fed = [array for node, array in zip(nodes, inputs, strict=True) if node]
        translate(model, groups, observe(program, fed, groups))
        model.producer_name = "hilt and torch.onnx"
    if unmapped:
        RemoveUnusedNodesPass()(model)
        model.graph.sort()
    return _finish(name, model, nodes, inputs, kept.among(trace.outputs))


def import_trace(name: str, trace: Trace, inputs: Sequence[Array], kept: Kept) -> ir.Model:
    """Raises `Unmapped` where it would take torch.onnx, or a rewrite of in-place ops."""
    model, unmapped = _import(trace, kept)
    if unmapped:
        raise Unmapped(f"this form of {op_name(unmapped[0].node)} has no mapping")
    fed = [node for node, _, value in trace.placeholders if value is ...]
    return _finish(name, model, fed, inputs, kept.among(trace.outputs))


def _functional(name: str, program: ExportedProgram) -> ExportedProgram:
    """PyTorch takes an op that declares no view for a copy, unless that op is split into its parts."""
    ops = {node.target for node in program.graph.nodes if not mapping_of(node.target) and hides_a_view(node)}
    try:
        with quietly():
            parts = torch.export.default_decompositions() if ops else {}
            functional: ExportedProgram = program.run_decompositions(
                {op: parts[op] for op in ops if op in parts}
            )
            return functional
    except Exception as error:  # PyTorch raises errors of every kind.
        reason = f"torch.export cannot rewrite its in-place ops: {first_line(error)}"
        raise UnsupportedModel("hilt", [Refusal("model", name, reason)]) from error


def _used_values(graph: ir.Graph) -> set[ir.Value]:
    """Those that the outputs are computed from."""
    used = set(graph.outputs)
    for node in reversed(graph):
        if not used.isdisjoint(node.outputs):
            used.update(operands(node), *map(_used_values, bodies_of(node)))
    return used


def _finish(
    name: str,
    model: ir.Model,
    nodes: Sequence[Node | None],
    inputs: Sequence[Array],
    outputs: Sequence[tuple[str, Node]],
) -> ir.Model:
    graph, state = model.graph, state_of(model)
    graph.name = name
    _name_outputs(graph, [*(each for each, _ in outputs), *(f"{each}.next" for each in state)])
    held = graph.inputs[len(graph.inputs) - len(state) :] if state else []
    by_name = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for position, (node, array) in enumerate(zip(nodes, inputs, strict=True)):
        value = by_name[node.name] if node else ir.Value(name=f"input_{position}")
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        if node is None:
            value.meta["folded"] = True
        graph.inputs.append(value)
    for position, value in enumerate(held, len(outputs)):
        mark_state(value, position)
        graph.inputs.append(value)
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    return model


def _name_outputs(graph: ir.Graph, names: Sequence[str]) -> None:
    """Give each output a node and a name of its own."""
    for position, value in enumerate(list(graph.outputs)):
        producer = value.producer()
        if producer is None or value in graph.outputs[:position]:
            node = ir.node("Identity", [value])
            set_source(node, *(source_of(producer) if producer else (value.name or "", "output")))
            graph.append(node)
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
            graph.outputs[position] = node.outputs[0]
        graph.outputs[position].name = names[position]


def _import(trace: Trace, kept: Kept, *, is_functional: bool = False) -> tuple[ir.Model, list[Call]]:
    """The model has a stand-in for each of the calls."""
    graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET})
    importer = _Importer(graph, [], {}, "", is_functional)
    outputs = [node for _, node in kept.among(trace.outputs)]
    fed = [node for node, _, value in trace.placeholders if value is ...]
    _refuse_complex(fed, "takes", "pass torch.view_as_real of it, and undo that in the model")
    _refuse_complex(outputs, "returns", "return torch.view_as_real of it")
    arguments, state, held = {}, {}, []
    written = _state_behind(outputs, trace.written)
    for node, name, value in trace.placeholders:
        if value is ...:
            value = typed(ir.Value(name=node.name), node.meta["val"])
            graph.inputs.append(value)
        elif node in written:
            state[name] = to_numpy(value.detach().contiguous()).copy()
            outputs.append(trace.written[node])
            held.append(typed(ir.Value(name=name), value))
            value = held[-1]
        elif isinstance(value, torch.Tensor) and node.users and is_plain(value):
            array = to_numpy(value.detach().contiguous())
            array.flags.writeable = False  # It is the user's memory.
            value = typed(ir.Value(name=name, const_value=ir.Tensor(array)), value)
            graph.register_initializer(value)
        arguments[node] = value
    graph.inputs.extend(held)
    graph.outputs.extend(importer.run(trace.graph, arguments, outputs))
    changed = {
        node: name for node, name, x in trace.placeholders if x is not ... and importer.has_written(node)
    }
    if not changed.keys().isdisjoint(trace.buffers):
        raise NeedsFunctional
    graph.meta[_STATE], graph.meta[_UNKEPT] = state, [*changed.values(), *trace.replaced]
    if importer.refused:
        used = _used_values(graph)
        for value, error in importer.refused.items():
            if value in used:
                raise error
    return ir.Model(graph, ir_version=onnx.IR_VERSION, producer_name="hilt"), importer.unmapped


def state_of(model: ir.Model) -> dict[str, Array]:
    """By name, the first value of each buffer that the graph takes and gives after the model's own."""
    return dict(model.graph.meta[_STATE])


def unkept_state_of(model: ir.Model) -> list[str]:
    """The names of the other tensors that a run changes."""
    return list(model.graph.meta[_UNKEPT])


def _state_behind(outputs: Sequence[Node], written: abc.Mapping[Node, Node]) -> set[Node]:
    """The buffers that any later run's outputs depend on. Others, such as statistics, are left out."""
    found, pending = set[Node](), list(outputs) if written else []
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [*node.all_input_nodes, *filter(None, [written.get(node)])]
    return found & written.keys()


def _refuse_complex(nodes: Sequence[Node], verb: str, cure: str) -> None:
    reason = f"the model {verb} it, and no target has complex tensors; {cure}"
    found = [node for node in nodes if node.meta["val"].is_complex()]
    if found:
        raise UnsupportedModel("hilt", [Refusal(op_name(node), origin(node)[0], reason) for node in found])


class _Importer:
    """Adds the calls of one FX graph to an ONNX graph."""

    def __init__(
        self,
        graph: ir.Graph,
        unmapped: list[Call],
        refused: dict[ir.Value, UnsupportedModel],
        prefix: str,
        is_functional: bool,
    ) -> None:
        self._graph, self._prefix, self._is_functional = graph, prefix, is_functional
        self.unmapped, self.refused = unmapped, refused
        self._values: dict[Node, Any] = {}
        self._aliases = Aliases()

    def run(self, graph: torch.fx.Graph, arguments: dict[Node, Any], outputs: Sequence[Node]) -> list[Any]:
        self._values.update(arguments)
        for node in graph.nodes:
            if node.op == "get_attr":
                self._values[node] = operator.attrgetter(node.target)(graph.owning_module)
            elif node.target is operator.getitem:
                self._values[node] = self._read(node.args[0])[node.args[1]]
                self._aliases.share(node, [node.args[0]])
            elif node.op == "call_function" and op_name(node) != "aten._assert_tensor_metadata":
                try:
                    self._call(node)
                except UnsupportedModel as error:
                    self._put_off(node, error)
        return [self._read(node) for node in outputs]

    def has_written(self, node: Node) -> bool:
        return self._aliases.is_written(node)

    def _read(self, node: Node) -> Any:
        return self._values[self._aliases.current(node)]

    def _call(self, node: Node) -> None:
        try:
            results, is_mapped = self._mapped(node), True
        except Unmapped as error:
            if isinstance(error, NeedsFunctional):
                raise
            results, is_mapped = self._stand_in(node), False
        example = node.meta.get("val")
        for value, each in zip(results, results_of(example), strict=True):
            if value is not None and is_plain(each):
                typed(value, each)
        self._values[node] = results if isinstance(example, tuple | list) else results[0]
        if self._is_functional:
            return
        if is_mapped:
            # Some ops, dropout among them, return their input without declaring it.
            first = node.args[0] if node.args else None
            self._aliases.add_mapped(node, isinstance(first, Node) and self._read(first) is results[0])
        else:
            self._aliases.add_unmapped(node)

    def _put_off(self, node: Node, error: UnsupportedModel) -> None:
        """A refusal counts only if an output turns out to need the call."""

        def result(example: torch.Tensor) -> ir.Value:
            value = ir.Value(name=f"{self._prefix}{node.name}:{len(self.refused)}")
            self._graph.append(ir.Node(DOMAIN, "Refused", [], outputs=[value]))
            self.refused[value] = error
            return typed(value, example) if is_plain(example) else value

        self._values[node] = pytree.tree_map_only(torch.Tensor, result, node.meta["val"])
        if not self._is_functional:
            self._aliases.add_unmapped(node)

    def _mapped(self, node: Node) -> list[ir.Value | None]:
        example = node.meta.get("val")
        read = [each.meta.get("val") for each in node.all_input_nodes if each.op != "get_attr"]
        if not is_plain(example) or not all(map(is_plain, read)):
            raise Unmapped
        builder = Builder(self._graph, self._prefix + node.name, origin(node), example)
        if mapping := mapping_of(node.target):
            arguments: Any = torch.fx.node.map_arg(list(bound_arguments(node).values()), self._read)
            results = results_of(mapping(builder, *arguments))
        elif node.target in CONTROL_FLOW:
            arguments = torch.fx.node.map_arg(node.args, self._read)
            results = CONTROL_FLOW[node.target](builder, self._inline, *arguments)
        elif callable(node.target) and not node.all_input_nodes:  # A constant, such as a window.
            results = [
                builder.constant(to_numpy(x)) for x in results_of(node.target(*node.args, **node.kwargs))
            ]
        else:
            raise Unmapped
        results += [None] * (len(builder.examples) - len(results))
        wanted = {user.args[1] for user in node.users if user.target is operator.getitem and user.users}
        results = [x if not callable(x) else x() if i in wanted else None for i, x in enumerate(results)]
        if any(value is None and index in wanted for index, value in enumerate(results)):
            raise Unmapped  # A further result, such as a norm's statistics, that the mapping leaves out.
        return results

    def _inline(self, graph: ir.Graph, name: str, body: GraphModule, values: Sequence[ir.Value]) -> list[Any]:
        arguments = dict(zip(body.graph.find_nodes(op="placeholder"), values, strict=True))
        importer = _Importer(graph, self.unmapped, self.refused, f"{name}/", self._is_functional)
        return importer.run(body.graph, arguments, results_of(body.graph.output_node().args[0]))

    def _stand_in(self, node: Node) -> list[ir.Value | None]:
        if any(isinstance(each, tuple | list) for each in results_of(node.meta.get("val"))):
            reason = "it returns lists within a list, which hilt cannot import"
            raise UnsupportedModel("hilt", [Refusal(op_name(node), origin(node)[0], reason)])
        read = {each: self._read(each) for each in node.all_input_nodes}
        values = {each: value for each, value in read.items() if isinstance(value, ir.Value)}
        name, count = self._prefix + node.name, len(results_of(node.meta.get("val")))
        outputs = [ir.Value(name=f"{name}:{index}") for index in range(count)]
        stand_in = ir.Node(DOMAIN, "Call", values.values(), outputs=outputs, name=name)
        self._graph.append(stand_in)
        constants = {each: value for each, value in read.items() if each not in values}
        self.unmapped.append(Call(node, stand_in, list(values), constants))
        return [*outputs]
