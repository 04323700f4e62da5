"""Quantize a float graph: choose the tensors, measure their ranges, and put Q/DQ pairs on them."""

from collections.abc import Sequence

import onnx_ir as ir

from ..base.program import Array
from ..base.storage import DType
from .annotate import annotate, inherited_from
from .calibrate import calibrate
from .grids import choose_grids
from .insert import insert_quantizers
from .tables import note_arguments

_CALIBRATED = "is_calibrated"


def is_calibrated(model: ir.Model) -> bool:
    """Whether `quantize` has measured any scale."""
    return bool(model.graph.meta.get(_CALIBRATED))


def quantize(model: ir.Model, calibration: Sequence[Sequence[Array]], dtype: DType) -> None:
    annotation = annotate(model.graph, dtype)
    statistics = calibrate(model, [group[-1] for group in annotation.groups], calibration)
    for node, argument in annotation.tabulated.items():
        if seen := statistics.get(argument):
            note_arguments(node, seen.least, seen.greatest)
    model.graph.meta[_CALIBRATED] = any(
        group[-1] not in annotation.given and inherited_from(group, annotation.tabulated) is None
        for group in annotation.groups
    )
    insert_quantizers(model, annotation, choose_grids(annotation, statistics, dtype))
