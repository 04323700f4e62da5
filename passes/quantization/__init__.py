"""Quantize a float graph: choose the tensors, measure their ranges, and put Q/DQ pairs on them."""

from collections.abc import Sequence

import onnx_ir as ir

from ..base.program import Array
from ..base.storage import INT8, INT16
from .annotate import annotate, inherited_from, layers_around
from .calibrate import calibrate, tuning_indices
from .grids import choose_grids, statistics_for
from .insert import insert_quantizers
from .moments import moments_for
from .precision import Activations, wide_layers
from .tables import note_arguments, note_spread

_CALIBRATED = "is_calibrated"


def quantize(model: ir.Model, samples: Sequence[Sequence[Array]], activations: Activations) -> None:
    graph = model.graph
    wide = wide_layers(graph, activations)
    annotation = annotate(graph, INT16 if wide else INT8)
    in_16_bits = (
        {value for value, names in layers_around(annotation).items() if names & wide} if wide else set()
    )
    moments = moments_for(graph) if tuning_indices(len(samples)) else {}
    statistics = statistics_for(annotation, in_16_bits)
    calibrate(model, statistics, moments, samples)
    for node, argument in annotation.tabulated.items():
        if seen := statistics.get(argument):
            note_arguments(node, seen.least, seen.greatest)
            if seen.spread:
                note_spread(node, seen.spread)
    graph.meta[_CALIBRATED] = any(
        group[-1] not in annotation.given and inherited_from(group, annotation.tabulated) is None
        for group in annotation.groups
    )
    insert_quantizers(model, annotation, choose_grids(annotation, statistics), moments, wide)


def is_calibrated(model: ir.Model) -> bool:
    """Whether `quantize` has measured any scale."""
    return bool(model.graph.meta.get(_CALIBRATED))
