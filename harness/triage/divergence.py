"""Finds the node at which a wrong pass, or a wrong import, makes the graph leave its model."""

from collections.abc import Sequence

import onnx_ir as ir

from hilt.passes.graph.provenance import source_of
from hilt.passes.lowering import Lowering

from .inquiry import Inquiry
from .matching import Matcher, computed_values, first_diverging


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
    diverging = [first_diverging(after.graph, bad, truth, outputs)]
    if before:  # a node that was dropped shows only from this side
        diverging.append(first_diverging(before.graph, good, Matcher(bad.values()), outputs))
    order = [source_of(node) for model in (before, after) if model for node in model.graph]
    if sources := [source_of(node) for node in diverging if node]:
        inquiry.name_layer(min(sources, key=order.index))
    return truth
