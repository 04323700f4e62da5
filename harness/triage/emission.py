"""For an inaccurate output: finds a float layer that is wrong, or an integer one that approximates badly."""

import numpy as np
import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import produced_by
from hilt.passes.quantization.model_scales import quantization_of

from ..compare.differences import closeness_db
from ..compare.layers import computed_from, deployed_values
from .inquiry import Inquiry
from .matching import rounding_db

_ROUNDING_STEPS = 0.75
"""The root mean square if the two broke every other tie differently is 0.71."""

_APPROXIMATION_DB = 45.0
"""16-bit tables and reciprocals are many steps off, but closer than this."""


def first_inaccurate(inquiry: Inquiry) -> int | None:
    """The layer's index."""
    cutter = inquiry.graph_cutter
    if not cutter.units:
        return None
    deployed = deployed_values(cutter, inquiry.on_reference)
    expected = computed_from(cutter.model, list(cutter.inputs.values()), deployed, list(deployed))
    for index, unit in enumerate(cutter.units):
        if any(_is_wrong(cutter.stored[name], deployed[name], expected[name]) for name in unit.writes):
            return index
    return None


def _is_wrong(value: ir.Value, actual: Array, expected: Array) -> bool:
    if not (quantizer := produced_by(value, "QuantizeLinear")):
        return closeness_db(actual, expected) < rounding_db(actual.dtype)
    zero_point = quantization_of(quantizer).zero_point
    actual, expected = actual.astype(np.float64) - zero_point, expected.astype(np.float64) - zero_point
    steps = np.sqrt(np.mean(np.square(actual - expected)))
    is_beyond_rounding = steps > _ROUNDING_STEPS and np.abs(actual - expected).max() > 1
    return bool(is_beyond_rounding) and closeness_db(actual, expected) < _APPROXIMATION_DB
