"""Share a graph out between a device and the host.

What the device refuses shows only when a subgraph is lowered and compiled, and the shapes after some ops only
when the host has run them. So each subgraph is all that the device could compute by then, which also makes
the fewest segments.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from ..base.errors import Refusal
from ..base.program import Array
from ..graph.helpers import bodies_of, is_constant, is_static, op_name, operands, produced_by
from ..graph.provenance import refusal, set_source, source_of

Known = Mapping[ir.Value, Array]

_NOT_WORK = {"Dropout", "Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"}


@dataclass(frozen=True)
class Subgraph:
    nodes: list[ir.Node]
    inputs: list[ir.Value]
    outputs: list[ir.Value]


class Partition:
    """A canonical graph, and which of its nodes are left to run and which are the host's."""

    def __init__(self, model: ir.Model, output_names: Sequence[str]) -> None:
        self.output_names = output_names
        NameFixPass()(model)
        self.model = model
        self.inputs = list(model.graph.inputs)
        identities = {value.producer() for value in model.graph.outputs}
        self.outputs = [_behind_identities(value) for value in model.graph.outputs]
        self._reads = {node: _reads(node) for node in model.graph if node not in identities}
        self._left = dict.fromkeys(self._reads)
        self._refused: dict[ir.Node, str] = {}
        self._sources = {node: refusal(node, "") for node in self._reads}
        self._by_name = _name_uniquely(self._reads)
        self._weights: set[ir.Node] = set()
        for node, values in self._reads.items():
            # Canonicalising has folded every other constant. These go with each segment that reads them.
            if node.op_type == "DequantizeLinear" and all(map(is_constant, values)):
                self._weights.add(node)
                del self._left[node]

    def copy(self) -> "Partition":
        """One that can go on from here in another way."""
        twin = copy(self)
        twin._left, twin._refused, twin._weights = dict(self._left), dict(self._refused), set(self._weights)
        return twin

    @property
    def is_finished(self) -> bool:
        return not self._left

    @property
    def host_nodes(self) -> list[Refusal]:
        """In graph order and in the source's words, once for each source node."""
        reasons: dict[Refusal, str] = {}
        for node, reason in self._refused.items():
            reasons.setdefault(self._sources[node], reason)
        sources = dict.fromkeys(source for node, source in self._sources.items() if node in self._refused)
        return [replace(source, reason=reasons[source]) for source in sources]

    def refusals_of(self, subgraph: Subgraph, reason: str) -> list[Refusal]:
        nodes = [node for node in subgraph.nodes if node in self._refused] or subgraph.nodes
        return list(dict.fromkeys(replace(self._sources[node], reason=reason) for node in nodes))

    def computed_from(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """`values`, and all that depends on them."""
        found = set(values)
        for node, reads in self._reads.items():
            if not found.isdisjoint(reads):
                found.update(node.outputs)
        return found

    def next_for_host(self) -> list[ir.Node]:
        return self._ready(on_host=True)

    def next_for_device(self, known: Known) -> Subgraph | None:
        """None if nodes went to the host instead."""
        nodes = self._ready(on_host=False)
        subgraph = self._subgraph(nodes, known, through=self._weights)
        if stranded := [node for node in nodes if any(self._is_opaque(v, known) for v in self._reads[node])]:
            self.give_to_host(stranded, "one of its inputs is not a tensor of numbers")
        elif all(op_name(node) in _NOT_WORK for node in nodes):
            self.give_to_host(nodes, "by itself it gives the device nothing to compute")
        else:
            return subgraph
        return None

    def for_host(self, nodes: Sequence[ir.Node], known: Known) -> Subgraph:
        """`nodes`, and those that compute whatever they read that is not known, such as a sequence."""
        return self._subgraph(nodes, known, through=self._reads)

    def for_values(self, values: Iterable[ir.Value], known: Known) -> Subgraph:
        missing = [value for value in dict.fromkeys(values) if value not in known]
        subgraph = self.for_host([node for value in missing if (node := value.producer())], known)
        return replace(subgraph, outputs=missing)

    def finish(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self._left.pop(node, None)

    def give_to_host(self, nodes: Iterable[ir.Node], reason: str) -> None:
        for node in nodes:
            self._refused.setdefault(node, reason)

    def refuse(self, subgraph: Subgraph, refusals: Sequence[Refusal]) -> bool:
        """Give the nodes that `refusals` name to the host. False if they name none of `subgraph`."""
        members = set(subgraph.nodes)
        by_port: dict[str | None, list[ir.Node]] = {
            value.name: [node] for value in subgraph.outputs if (node := value.producer())
        }
        by_port |= {value.name: list(value.consumers()) for value in subgraph.inputs}
        # A port is refused for its type, mostly along with its node. It counts only where no node is named.
        for names in (self._by_name, by_port):
            named = [(n, each.reason) for each in refusals for n in names.get(each.node, ()) if n in members]
            if named:
                break
        # A node that lacks a shape because of another of these gets a new try when the host has run that.
        waiting = self.computed_from(value for node, _ in named for value in node.outputs)
        count = len(self._refused)
        for node, reason in named:
            if all(is_static(value) or value not in waiting for value in self._reads[node]):
                self.give_to_host([node], reason)
                if node in self._weights:
                    self._weights.remove(node)
                    self._left = {node: None, **self._left}
        return len(self._refused) > count

    def source_names(self, subgraph: Subgraph) -> dict[str, str]:
        """By the unique names that its nodes have here."""
        return {source_of(node)[0]: self._sources[node].node or "" for node in subgraph.nodes}

    def in_source_words(self, refusals: Iterable[Refusal]) -> list[Refusal]:
        return [
            replace(each, node=self._sources[nodes[0]].node)
            if (nodes := self._by_name.get(each.node))
            else each
            for each in refusals
        ]

    def extract(self, subgraph: Subgraph, known: Known) -> ir.Model:
        """A new model of `segment`, with the shapes and types that its inputs have in `known`.

        Not `ir.convenience.extract`: that keeps what was inferred before the host had run.
        """
        values = [*(value for node in subgraph.nodes for value in self._reads[node]), *subgraph.outputs]
        graph = onnx.GraphProto(name=self.model.graph.name or "segment")
        graph.node.extend(ir.serde.serialize_node(node) for node in subgraph.nodes)
        for value in dict.fromkeys(values):
            if value.const_value is not None:
                graph.initializer.append(ir.serde.serialize_tensor(value.const_value))
                graph.initializer[-1].name = value.name or ""
        for value in subgraph.inputs:
            type_ = onnx.helper.np_dtype_to_tensor_dtype(known[value].dtype)
            graph.input.append(
                onnx.helper.make_tensor_value_info(value.name or "", type_, known[value].shape)
            )
        graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in subgraph.outputs)
        opsets = [onnx.helper.make_opsetid(*pair) for pair in self.model.opset_imports.items()]
        proto = onnx.ModelProto(ir_version=self.model.ir_version, opset_import=opsets, graph=graph)
        return ir.serde.deserialize_model(proto)

    def _ready(self, on_host: bool) -> list[ir.Node]:
        ready: dict[ir.Node, None] = {}
        for node in self._left:
            producers = (value.producer() for value in self._reads[node])
            if (node in self._refused) == on_host and all(
                p in ready or p not in self._left for p in producers
            ):
                ready[node] = None
        return list(ready)

    def _is_opaque(self, value: ir.Value, known: Known) -> bool:
        """Whether the host has computed `value`, and it is no array of numbers."""
        producer = value.producer()
        return producer in self._refused and producer not in self._left and value not in known

    def _subgraph(self, nodes: Sequence[ir.Node], known: Known, through: Collection[ir.Node]) -> Subgraph:
        members, pending = set(nodes), list(nodes)
        while pending:
            for value in self._reads[pending.pop()]:
                node = value.producer()
                if node is not None and value not in known and node in through and node not in members:
                    members.add(node)
                    pending.append(node)
        ordered = [node for node in self._reads if node in members]
        reads = dict.fromkeys(value for node in ordered for value in self._reads[node])
        wanted = {value for node in self._left if node not in members for value in self._reads[node]}
        wanted.update(self.outputs)
        return Subgraph(
            ordered,
            inputs=[value for value in reads if value in known and value.producer() not in members],
            outputs=[value for node in nodes for value in node.outputs if value in wanted],
        )


def _behind_identities(value: ir.Value) -> ir.Value:
    while node := produced_by(value, "Identity"):
        value = operands(node)[0]
    return value


def _inner_nodes(node: ir.Node) -> list[ir.Node]:
    return [step for body in bodies_of(node) for step in ir.traversal.RecursiveGraphIterator(body)]


def _reads(node: ir.Node) -> list[ir.Value]:
    """Its operands, and the values of its own graph that its subgraphs use."""
    values = [value for step in (node, *_inner_nodes(node)) for value in operands(step)]
    return [value for value in dict.fromkeys(values) if value.graph is node.graph]


def _name_uniquely(nodes: Collection[ir.Node]) -> dict[str | None, list[ir.Node]]:
    """A refusal gives only a source's name, which several nodes may share. The nodes by their new names."""
    seen: Counter[str] = Counter()
    by_name: dict[str | None, list[ir.Node]] = {}
    for node in nodes:
        name, op = source_of(node)
        seen[name] += 1
        unique = f"{name}[{seen[name]}]"
        by_name[unique] = [node]
        for step in (node, *_inner_nodes(node)):
            set_source(step, unique, op)
    return by_name
