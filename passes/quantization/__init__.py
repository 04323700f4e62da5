"""Quantize a float graph: choose the tensors, measure their ranges, and put Q/DQ pairs on them."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ..base.program import Array
from ..base.storage import INT8, INT16
from .annotate import Annotation, annotate, inherited_from, layers_around
from .calibrate import Statistics, calibrate, tuning_indices
from .grids import choose_grids, statistics_for
from .insert import insert_quantizers
from .moments import moments_for, one_blas_thread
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
    graph.meta[_CALIBRATED] = any(
        group[-1] not in annotation.given and inherited_from(group, annotation.tabulated) is None
        for group in annotation.groups
    )
    moments = moments_for(graph) if tuning_indices(len(samples)) else {}
    statistics = statistics_for(annotation, in_16_bits)
    with one_blas_thread(moments.values()):
        calibrate(model, statistics, moments, samples)
        _note_tables(annotation, statistics)
        insert_quantizers(model, annotation, choose_grids(annotation, statistics), moments, wide)


def is_calibrated(model: ir.Model) -> bool:
    """Whether `quantize` has measured any scale."""
    return bool(model.graph.meta.get(_CALIBRATED))


def _note_tables(annotation: Annotation, statistics: Mapping[ir.Value, Statistics]) -> None:
    for node, argument in annotation.tabulated.items():
        if seen := statistics.get(argument):
            note_arguments(node, seen.least, seen.greatest)
            if seen.spread:
                note_spread(node, seen.spread)
