"""Cuts the graph after the last pass. Each part is emitted anew, and so is as legal as the whole."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import onnx_ir as ir

from ..base.capabilities import Capabilities
from ..base.program import Array, Segment
from ..emit.tosa.emit import lowered_with_their_quantizer
from ..graph.builder import fresh_name
from ..graph.helpers import dtype_of, is_constant, op_name, operands
from ..graph.host import in_graph_types
from ..graph.primitives import MOVEMENT
from ..graph.provenance import set_source, source_of
from ..pipeline import emit_segment
from . import Cutter, Part, Unit

_NOT_WORK = MOVEMENT | {"QuantizeLinear"}


class GraphCutter(Cutter):
    def __init__(self, model: ir.Model, inputs: Sequence[Array], capabilities: Capabilities) -> None:
        self.model, self._capabilities = model, capabilities
        graph = model.graph
        self._order = {node: index for index, node in enumerate(graph)}
        deferred = lowered_with_their_quantizer(graph) if capabilities.profile == "int" else set()
        self.stored = {_name(n.outputs[0]): n.outputs[0] for n in graph if n not in deferred and _stores(n)}
        """The tensors that the device computes and keeps."""

        self._values = {_name(value): value for value in graph.inputs} | self.stored
        units: list[Unit] = []
        for name, value in self.stored.items():
            unit = Unit(*self._behind(value), (name,))
            is_same_node = units and unit.sources[0] in units[-1].sources
            units.append(_joined(units.pop(), unit) if is_same_node else unit)
        outputs = [name for value in graph.outputs for name in self._behind(value)[1]]
        arrays = zip(map(_name, graph.inputs), in_graph_types(model, inputs), strict=True)
        super().__init__(units, dict(arrays), outputs)

    @cached_property
    def tapped(self) -> Part:
        """The whole program, with every tensor that it stores as an output."""
        return self.part(0, len(self.units), list(self.stored))

    def _behind(self, value: ir.Value) -> tuple[tuple[tuple[str, str], ...], tuple[str, ...]]:
        """The sources of the nodes that compute `value` from stored tensors, and those tensors."""
        nodes: set[ir.Node] = set()
        reads: dict[str, None] = {}
        pending = [value]
        while pending:
            if (node := pending.pop().producer()) and node not in nodes:
                nodes.add(node)
                for operand in operands(node):
                    if operand.name in self._values:
                        reads[_name(operand)] = None
                    else:
                        pending.append(operand)
        work = [node for node in nodes if op_name(node) != "DequantizeLinear" and not _rounds_input(node)]
        work.sort(key=lambda node: (op_name(node) in _NOT_WORK, self._order[node]))
        return _distinct(map(source_of, work)), tuple(reads)

    def _segment(self, start: int, stop: int, inputs: Sequence[str], outputs: Sequence[str]) -> Segment:
        graph = ir.convenience.extract(
            self.model.graph,
            [self._values[name] for name in inputs],
            [self._values[name] for name in outputs],
        )
        signatures = [
            [(_label(self._values[n]), dtype_of(self._values[n])) for n in ends] for ends in (inputs, outputs)
        ]
        for index, value in enumerate(graph.outputs):
            named = ir.Value(name=fresh_name(graph), type=value.type, shape=value.shape)
            graph.append(identity := ir.node("Identity", [value], outputs=[named], name=fresh_name(graph)))
            set_source(identity, signatures[1][index][0], "output")
            graph.outputs[index] = named
        model = ir.Model(graph, ir_version=self.model.ir_version)
        return emit_segment(model, self._capabilities, *signatures)


def _stores(node: ir.Node) -> bool:
    is_edge = node.outputs[0].is_graph_output() or _rounds_input(node)
    return not is_edge and op_name(node) != "DequantizeLinear" and not all(map(is_constant, operands(node)))


def _rounds_input(node: ir.Node) -> bool:
    """The host does that."""
    return op_name(node) == "QuantizeLinear" and operands(node)[0].is_graph_input()


def _joined(first: Unit, second: Unit) -> Unit:
    reads = (name for name in first.reads + second.reads if name not in first.writes)
    return Unit(
        _distinct(first.sources + second.sources), tuple(dict.fromkeys(reads)), first.writes + second.writes
    )


def _distinct(sources: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(sources))


def _name(value: ir.Value) -> str:
    return value.name or ""


def _label(value: ir.Value) -> str:
    node = value.producer()
    return source_of(node)[0] if node else _name(value)
