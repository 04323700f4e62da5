"""Finds a layer whose TOSA does not compute what its graph says.

Integer and float arithmetic round a little differently, and a deep model amplifies that. So each layer of
the graph gets the very inputs that it had in the TOSA program, and only its own error shows.
"""

import numpy as np
import onnx_ir as ir

from hilt.passes.graph import produced_by
from hilt.passes.host import HostRunner
from hilt.passes.program import Array
from hilt.passes.quantization.given import quantization_of

from ..differences import closeness_db
from .inquiry import Inquiry
from .matching import rounding_db

_ROUNDING_STEPS = 0.75
"""The root mean square if the two broke every other tie differently is 0.71."""

_APPROXIMATION_DB = 45.0
"""16-bit tables and reciprocals are many steps off, but closer than this."""


def deployed_values(inquiry: Inquiry) -> dict[str, Array]:
    """Every tensor that the program stores, from its reference."""
    cutter = inquiry.graph_cutter
    part = cutter.part(0, len(cutter.units), list(cutter.stored))
    return part.named(inquiry.on_reference(part.program, part.device_inputs(cutter.inputs)))


def first_misemitted(inquiry: Inquiry) -> int | None:
    """The layer's index."""
    cutter = inquiry.graph_cutter
    if not cutter.units:
        return None
    deployed, model = deployed_values(inquiry), cutter.model.clone()
    results = [value for node in model.graph for value in node.outputs if value.name in cutter.stored]
    for value in results:
        model.graph.inputs.append(
            fed := ir.Value(name=f"{value.name}:fed", type=value.type, shape=value.shape)
        )
        value.replace_all_uses_with(fed)
    feeds = [*cutter.inputs.values(), *(deployed[value.name or ""] for value in results)]
    expected = dict(zip(cutter.stored, HostRunner(model, results).run(feeds), strict=True))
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
