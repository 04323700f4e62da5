"""Finds the node at which a wrong pass, or a wrong import, makes the graph leave its model."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import operands
from hilt.passes.graph.provenance import source_of
from hilt.passes.lowering import Lowering

from .inquiry import Inquiry
from .matching import Matcher, computed_values


def name_divergence(
    inquiry: Inquiry, lowering: Lowering, before: ir.Model | None, after: ir.Model, outputs: Sequence[int]
) -> Matcher | None:
    """Returns the right tensors: those of `before`, or without that the source's, if it tells them."""
    inquiry.require_time()
    good = computed_values(before, lowering.inputs) if before else {}
    known = [*good.values()] if before else lowering.source.intermediates(lowering.inputs)
    if not known:
        return None
    truth, bad = Matcher([*known, *lowering.inputs]), computed_values(after, lowering.inputs)
    diverging = [_first_diverging(after.graph, bad, truth, outputs)]
    if before:  # a node that was dropped shows only from this side
        diverging.append(_first_diverging(before.graph, good, Matcher(bad.values()), outputs))
    order = [source_of(node) for model in (before, after) if model for node in model.graph]
    if sources := [source_of(node) for node in diverging if node]:
        inquiry.name_layer(min(sources, key=order.index))
    return truth


def _first_diverging(
    graph: ir.Graph, values: Mapping[str, Array], other: Matcher, outputs: Iterable[int]
) -> ir.Node | None:
    """The first node from which only tensors that `other` lacks lead to one of the `outputs`.

    A tensor that is merely fused away or new is no such start, since what follows it matches again.
    """
    diverging: set[ir.Node] = set()
    pending = [graph.outputs[index] for index in outputs]
    while pending:
        value = pending.pop()
        node, array = value.producer(), values.get(value.name or "")
        if node and node not in diverging and array is not None and not other.has(array):
            diverging.add(node)
            pending += operands(node)
    return next((node for node in graph if node in diverging), None)
