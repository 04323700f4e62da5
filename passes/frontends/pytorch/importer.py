"""From ATen calls to ONNX: directly where every op has a mapping, else through torch.onnx."""

import operator
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from onnx_ir.tensor_adapters import from_torch_dtype
from torch.export import ExportedProgram
from torch.fx import Node

from ...errors import InputError
from ...graph import OPSET
from ...program import Array
from ...provenance import set_source, source_of
from . import ops_elementwise, ops_layers, ops_movement, ops_reductions, ops_windows  # noqa: F401
from .builder import MAPPINGS, Builder, Mapping, Unmapped
from .exported import Trace, bound_arguments, op_name, origin, quietly, schema_of, tensor_outputs, trace_of
from .fallback import export_with_torch_onnx
from .tensors import to_numpy


class _StaleView(Unmapped):
    """A tensor is read after its memory was written through another view."""


def import_program(
    name: str, program: ExportedProgram, nodes: Sequence[Node | None], inputs: Sequence[Array]
) -> ir.Model:
    """`nodes` holds each input's placeholder, or None where tracing took the input as a constant."""
    if not tensor_outputs(program, program.graph_signature.output_specs):
        raise InputError(f"{name} returns no tensor; return tensors, or tuples, lists or dicts of them")
    try:
        try:
            model = _Importer(trace_of(program)).run()
        except _StaleView:
            with quietly():
                functional = program.run_decompositions({})
            model = _Importer(trace_of(functional)).run()
    except Unmapped:
        calls = [node for node in program.graph.nodes if schema_of(node)]
        model = export_with_torch_onnx(program, [node for node in calls if not mapping_of(node.target)])
    return _finish(name, model, nodes, inputs)


def import_trace(name: str, trace: Trace, inputs: Sequence[Array]) -> ir.Model:
    """Raises `Unmapped` where it would take torch.onnx, or a rewrite of in-place ops."""
    nodes = [node for node, _, value in trace.placeholders if value is ...]
    return _finish(name, _Importer(trace).run(), nodes, inputs)


def _finish(name: str, model: ir.Model, nodes: Sequence[Node | None], inputs: Sequence[Array]) -> ir.Model:
    graph = model.graph
    graph.name = name
    by_name = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for position, (node, array) in enumerate(zip(nodes, inputs, strict=True)):
        value = by_name[node.name] if node else ir.Value(name=f"input_{position}")
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        graph.inputs.append(value)
    _name_outputs(graph)
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    return model


def _name_outputs(graph: ir.Graph) -> None:
    """Give each output a node and a name of its own."""
    for position, value in enumerate(list(graph.outputs)):
        producer = value.producer()
        if producer is None or value in graph.outputs[:position]:
            node = ir.node("Identity", [value])
            set_source(node, *(source_of(producer) if producer else (value.name or "", "output")))
            graph.append(node)
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
            graph.outputs[position] = node.outputs[0]
        graph.outputs[position].name = f"output_{position}" if len(graph.outputs) > 1 else "output"


def mapping_of(op: object) -> Mapping | None:
    schema = getattr(op, "_schema", None)
    if schema is None or not schema.name.startswith("aten::"):
        return None
    name = schema.name.removeprefix("aten::")
    if not name.endswith("__"):
        name = name.removesuffix("_")
    return MAPPINGS.get(f"{name}.{schema.overload_name}".rstrip("."))


class _Importer:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET})
        self._values: dict[Node, Any] = {}
        self._sharing: dict[Node, list[Node]] = {}
        """For each tensor, all those that may lie in the same memory."""

        self._identity: dict[Node, Node] = {}
        """For calls that return their very input, the first node that gave that tensor."""

        self._stale: set[Node] = set()

    def run(self) -> ir.Model:
        for node, name, value in self._trace.placeholders:
            if value is ...:
                value = _typed(ir.Value(name=node.name), node.meta["val"])
                self._graph.inputs.append(value)
            elif isinstance(value, torch.Tensor) and node.users:
                value = self._initializer(name, value)
            self._values[node] = value
            self._sharing[node] = [node]
        for node in self._trace.graph.nodes:
            if node.op == "output":
                self._graph.outputs.extend(map(self._read, self._trace.outputs))
            elif node.target is operator.getitem:
                self._values[node] = self._read(node.args[0])[node.args[1]]
                self._share(node, node.args[0])
            elif node.op != "placeholder":
                self._call(node)
        return ir.Model(self._graph, ir_version=onnx.IR_VERSION, producer_name="hilt")

    def _initializer(self, name: str, tensor: torch.Tensor) -> ir.Value:
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise Unmapped
        array = to_numpy(tensor.detach().contiguous())
        array.flags.writeable = False  # It is the user's memory.
        value = _typed(ir.Value(name=name, const_value=ir.Tensor(array)), tensor)
        self._graph.register_initializer(value)
        return value

    def _read(self, node: Node) -> Any:
        if node in self._stale:
            raise _StaleView
        if self._values[node] is None and node.op != "placeholder":
            raise Unmapped  # A further result, such as a pool's indices, that the mapping leaves out.
        return self._values[node]

    def _call(self, node: Node) -> None:
        if op_name(node) == "aten._assert_tensor_metadata":
            return
        mapping = mapping_of(node.target)
        if mapping is None:
            raise Unmapped
        bound = list(bound_arguments(node).values())
        arguments: Any = torch.fx.node.map_arg(bound, self._read)
        builder = Builder(self._graph, node.name, origin(node), node.meta["val"])
        if any(example is not None and example.is_complex() for example in builder.examples):
            raise Unmapped
        result = mapping(builder, *arguments)
        results = list(result) if isinstance(result, Sequence) else [result]
        results += [None] * (len(builder.examples) - len(results))
        for value, example in zip(results, builder.examples, strict=True):
            if value is not None:
                _typed(value, example)
        self._values[node] = results if isinstance(node.meta["val"], tuple | list) else result

        # Some ops, dropout among them, return their input without declaring it.
        passed_on = result is arguments[0] and op_name(node) != "aten.clone"
        if isinstance(bound[0], Node) and (passed_on or schema_of(node).returns[0].alias_info):
            self._track_writes(node, bound[0])
            self._share(node, bound[0])
        else:
            self._sharing[node] = [node]

    def _track_writes(self, node: Node, base: Node) -> None:
        writes = schema_of(node).is_mutable
        if writes or "dropout" in op_name(node):
            self._identity[node] = self._identity.get(base, base)
        for other in self._sharing[base] if writes else ():
            if self._identity.get(other, other) is self._identity[node]:
                self._values[other] = self._values[node]
            else:
                self._stale.add(other)

    def _share(self, node: Node, base: Node) -> None:
        self._sharing[node] = self._sharing[base]
        self._sharing[node].append(node)


def _typed(value: ir.Value, example: torch.Tensor) -> ir.Value:
    value.dtype, value.shape = from_torch_dtype(example.dtype), ir.Shape(tuple(example.shape))
    return value
