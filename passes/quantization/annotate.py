"""Decide which tensors are quantized, and which of them share a range."""

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from ..base.storage import INT8, DType, Grid
from ..graph.builder import is_wide
from ..graph.helpers import (
    is_constant,
    is_float,
    op_name,
    operands,
    produced_by,
    scalar_of,
    sole_consumer,
    state_pairs,
)
from ..graph.primitives import SELECTING, WEIGHTED
from ..graph.provenance import source_of
from .jumps import around_jumps
from .model_scales import grid_of
from .predicates import is_quantizable
from .tables import is_fused_activation, tabulated_nodes

_LINEAR = WEIGHTED | {"Add", "MatMul", "ReduceMean", "ReduceSum", "Sub", "hilt.AveragePool"}
_BLEND = "hilt.LinearResize"
"""It stays within its input's range. On that grid too it needs only a shift, which an NPU does on the way."""


@dataclass(frozen=True)
class Annotation:
    activations: list[ir.Value]
    """The computed tensors that are rounded, in graph order."""

    tabulated: dict[ir.Node, ir.Value]
    """The nodes inside tables, which pass floats to each other, with each one's argument."""

    groups: list[list[ir.Value]]
    """The activations, in sets that share a grid. The last of each is the one whose range counts."""

    given: dict[ir.Value, Grid]
    """The grids of the tensors that the model quantizes or dequantizes itself."""

    around_jumps: set[ir.Value]
    """The tensors, constants included, whose whole numbers have to stay whole."""

    state: dict[ir.Value, ir.Value]
    """By the last tensor of a group that gives the model's next state, that of the group which takes it."""


def annotate(graph: ir.Graph, widest: DType = INT8) -> Annotation:
    tabulated = tabulated_nodes(graph, widest)
    given = {}
    for node in graph:
        if op_name(node) == "DequantizeLinear":
            given[node.outputs[0]] = grid_of(node)
        elif op_name(node) == "QuantizeLinear" and sole_consumer(x := operands(node)[0]):
            given.setdefault(x, grid_of(node))
    activations = [
        value
        for value in [*graph.inputs, *(node.outputs[0] for node in graph)]
        if is_quantizable(value)
        and (value in given or any(reads_quantized(user, value, tabulated) for user in value.consumers()))
    ]
    groups = _groups(activations, tabulated)
    last = {value: group[-1] for group in groups for value in group}
    state = {last[new]: last[old] for old, new in state_pairs(graph) if old in last and new in last}
    return Annotation(activations, tabulated, groups, given, around_jumps(graph), state)


def reads_quantized(node: ir.Node, value: ir.Value, tabulated: dict[ir.Node, ir.Value]) -> bool:
    """Whether `value` has to be rounded before `node` reads it."""
    if not is_quantizable(value) or op_name(node) == "QuantizeLinear":
        return False
    if node in tabulated:
        return value is tabulated[node]
    return not is_fused_activation(node)


def _groups(activations: list[ir.Value], tabulated: dict[ir.Node, ir.Value]) -> list[list[ir.Value]]:
    """A tensor that is only moved on is made on the grid of where it goes.

    What does not fit that grid is dropped on the way anyhow, by a slice, a maximum or a clamp.
    """
    last = {value: value for value in activations}
    for value in reversed(activations):
        user = None if produced_by(value, _BLEND) else sole_consumer(value)
        if user is not None and _passes_values_on(user, tabulated) and user.outputs[0] in last:
            last[value] = last[user.outputs[0]]
    groups: dict[ir.Value, list[ir.Value]] = {value: [] for value in activations if last[value] is value}
    for value in activations:
        groups[last[value]].append(value)
    return list(groups.values())


def _passes_values_on(node: ir.Node, tabulated: dict[ir.Node, ir.Value]) -> bool:
    """Whether each output value of `node` is one of its input values, or a bound that it clamps to."""
    if op_name(node) == "Clip":
        return tabulated.get(node) is node.inputs[0]
    return op_name(node) in SELECTING and node not in tabulated


def inherited_from(group: list[ir.Value], tabulated: dict[ir.Node, ir.Value]) -> ir.Value | None:
    """The one tensor outside `group` that all its values are moved from, if there is one."""
    sources = set()
    for value in group:
        node = value.producer()
        if node is None or op_name(node) == "Clip":
            return None
        if op_name(node) != _BLEND and not _passes_values_on(node, tabulated):
            return None
        sources |= {source for source in operands(node) if is_float(source) and scalar_of(source) != 0}
    outside = sources - set(group)
    return outside.pop() if len(outside) == 1 and not any(map(is_constant, outside)) else None


def tolerates_clipping(value: ir.Value) -> bool:
    """Whether an outlier of `value` counts no more than any other error, as it would before exp or max."""
    return all(op_name(user) in _LINEAR for user in value.consumers())


def layers_around(annotation: Annotation) -> dict[ir.Value, set[str]]:
    """By each group's last tensor, the layers that write or read it, also through data movement."""
    rounded, around = set(annotation.activations), dict[ir.Value, set[str]]()
    for group in annotation.groups:
        readers = (
            node for value in group for node in value.consumers() if not node.outputs[0].is_graph_output()
        )
        nodes = [*readers, *(node for value in group for node in _writers(value, rounded))]
        around[group[-1]] = {source_of(node)[0] for node in nodes}
    last = {value: group[-1] for group in annotation.groups for value in group}
    for group in reversed(annotation.groups):
        if (source := inherited_from(group, annotation.tabulated)) in last:
            around[last[source]] |= around[group[-1]]
    return around


def _writers(value: ir.Value, rounded: Collection[ir.Value]) -> set[ir.Node]:
    """The nodes between it and the tensors that are rounded before it, such as a layer and its ReLU."""
    nodes, pending = set(), [value]
    while pending:
        if (node := pending.pop().producer()) and node not in nodes:
            nodes.add(node)
            pending += [x for x in operands(node) if x not in rounded and is_quantizable(x)]
    return nodes


def wants_16_bits(group: list[ir.Value]) -> bool:
    """Intermediates of one source op stay wide, and so do logits, whose errors a softmax magnifies."""
    producers = [value.producer() for value in group]
    user = sole_consumer(group[-1])
    feeds_softmax = user is not None and op_name(user) == "Softmax" and None not in producers
    return feeds_softmax or any(node is not None and is_wide(node) for node in producers)
