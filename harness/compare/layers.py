"""The layers of a deployed TOSA program, beside those of the graph that it was emitted from.

Integer and float arithmetic round a little differently, and a deep model amplifies that. So each layer of
the graph gets the very inputs that it had in the program, and only its own error shows.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import while_waiting
from hilt.passes.cutting.graph import GraphCutter
from hilt.passes.graph.helpers import (
    axis_of,
    constant_of,
    dtype_of,
    is_float,
    op_name,
    operands,
    produced_by,
    shape_of,
)
from hilt.passes.graph.host import HostRunner
from hilt.passes.graph.primitives import ROUNDING, WEIGHTED
from hilt.passes.quantization.model_scales import grid_of, quantization_of
from hilt.passes.quantization.tables import table_ending_at

from .differences import errors

RunProgram = Callable[[Segment, Sequence[Array]], list[Array]]

_STEPS = {1: 1.0, 2: 4.0}
"""By bytes a value: how far from the unrounded result a layer may be. Rounding alone takes half a step."""

_ONE_ROUNDING = 0.5 + 2.0**-4
"""The same for a convolution or linear layer of int8 values, whose sums are exact."""

_APPROXIMATION = 2.0**-8
"""What a layer that is built from 16-bit tables may add, as a share of its peak."""

_SUMS = ("Add", "ReduceMean", "ReduceSum", "Sub", "hilt.AveragePool")


@dataclass(frozen=True)
class Misemitted:
    layer: int
    """Its index among the cutter's units."""

    how: str


def deployed_values(cutter: GraphCutter, run: RunProgram) -> dict[str, Array]:
    """Every tensor that the program stores."""
    if not cutter.units:
        return {}
    part = cutter.tapped
    return part.named(run(part.segment, part.device_inputs(cutter.inputs)))


def computed_from(
    model: ir.Model, inputs: Sequence[Array], fed: Mapping[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    """The `wanted` tensors of the graph, if each node reads `fed` tensors in place of its own."""
    return _fed_graph(model.clone(), list(fed), wanted)(inputs, fed)


def first_misemitted(cutter: GraphCutter, run: RunProgram) -> tuple[Misemitted | None, list[Array]]:
    """The first layer that is off by more than rounding, and the outputs that the last layers lead to."""
    outputs = [value.name or "" for value in cutter.model.graph.outputs]
    wanted = [value.name or "" for stored in cutter.stored.values() for value in _judged_by(stored)]
    opened = cache(lambda: _fed_graph(cutter.model.clone(), list(cutter.stored), [*wanted, *outputs]))
    with while_waiting(opened):
        deployed = deployed_values(cutter, run)
    graph = opened()(list(cutter.inputs.values()), deployed)
    opened.cache_clear()
    faults = (
        Misemitted(index, how)
        for index, unit in enumerate(cutter.units)
        for name in unit.writes
        if (how := _fault(cutter.stored[name], deployed[name], graph))
    )
    return next(faults, None), [graph[name] for name in outputs]


def _fed_graph(
    model: ir.Model, fed: Sequence[str], wanted: Sequence[str]
) -> Callable[[Sequence[Array], Mapping[str, Array]], dict[str, Array]]:
    """Changes `model`."""
    values, types = ir.convenience.create_value_mapping(model.graph), list(map(dtype_of, model.graph.inputs))
    for value in map(values.__getitem__, fed):
        given = ir.Value(name=f"{value.name}:fed", type=value.type, shape=value.shape)
        model.graph.inputs.append(given)
        value.replace_all_uses_with(given)
    names = list(dict.fromkeys(wanted))
    runner = HostRunner(model, [values[name] for name in names])

    def run(inputs: Sequence[Array], arrays: Mapping[str, Array]) -> dict[str, Array]:
        own = [array.astype(dtype, copy=False) for array, dtype in zip(inputs, types, strict=True)]
        results = runner.run([*own, *map(arrays.__getitem__, fed)])
        return dict(zip(names, map(np.asarray, results), strict=True))

    return run


def unrounded_steps(quantizer: ir.Node, exact: Array, stored: Array) -> Array:
    """What `quantizer` would round `exact` from. Where that is not finite, whatever is `stored` is right."""
    scaling, limits = quantization_of(quantizer), np.iinfo(stored.dtype)
    with np.errstate(over="ignore"):
        steps = np.asarray(exact / np.float32(scaling.scale))
    is_lost = ~np.isfinite(steps)
    steps += scaling.zero_point
    np.copyto(np.clip(steps, limits.min, limits.max, out=steps), stored, where=is_lost)
    return steps


def _judged_by(stored: ir.Value) -> list[ir.Value]:
    if quantizer := produced_by(stored, "QuantizeLinear"):
        return operands(quantizer)[:1]
    node = stored.producer()
    return [stored, *filter(is_float, operands(node) if node else ())]


def _fault(stored: ir.Value, actual: Array, graph: Mapping[str, Array]) -> str | None:
    exact, *scores = (graph[value.name or ""] for value in _judged_by(stored))
    if not (quantizer := produced_by(stored, "QuantizeLinear")):
        wrong = np.count_nonzero((actual != exact) & ~_is_tied(stored, scores))
        return f"{wrong} of its {actual.size} values are wrong" if wrong else None
    scaling, result = quantization_of(quantizer), operands(quantizer)[0]
    steps = unrounded_steps(quantizer, exact, actual)
    peak = max(steps.max() - scaling.zero_point, scaling.zero_point - steps.min())
    error = np.abs(np.subtract(steps, actual, out=steps), out=steps)
    allowed, off = _STEPS[actual.itemsize], error.max()
    if table := table_ending_at(result):
        if _stored_bytes(table.argument) > 1 or any(op_name(node) in ROUNDING for node in table.nodes):
            # It can be far off between two entries, or just where its function jumps.
            allowed, off = allowed + _APPROXIMATION * peak, np.median(error)
    else:
        while clip := produced_by(result, "Clip"):
            result = operands(clip)[0]
        if produced_by(result, *ROUNDING):  # in float, the graph itself misses the jump at a whole quotient
            return None
        if node := produced_by(result, "Softmax"):  # each term of its sum is rounded to 16 bits
            allowed += (_APPROXIMATION + shape_of(result)[axis_of(node)] * 2.0**-16) * peak
        elif produced_by(result, "hilt.Normalize"):
            allowed += _APPROXIMATION * peak
        elif produced_by(result, "hilt.Cosine"):  # which may add up two unit vectors of 16 bits
            allowed += _APPROXIMATION * peak + 2.0**-13 / scaling.scale
        elif node := produced_by(result, *_SUMS):
            allowed += _resolution(node) / scaling.scale
        elif (node := produced_by(result, *WEIGHTED)) and _stored_bytes(operands(node)[0]) == 1:
            allowed = min(allowed, _ONE_ROUNDING + _float_sum_error(node) / scaling.scale)
    return f"it is up to {error.max():.1f} steps off on the very same inputs" if off > allowed else None


def _is_tied(decision: ir.Value, scores: Sequence[Array]) -> Array:
    """Where the two sides of a comparison, or a value and a whole number, are too near to tell apart."""
    if not scores or not (node := decision.producer()) or op_name(node) == "ArgMax":
        return np.zeros((), bool)
    return np.asarray(
        errors(scores[0], scores[1] if len(scores) > 1 else np.rint(scores[0])) <= _resolution(node)
    )


def _resolution(node: ir.Node) -> float:
    """How exactly the integer form of `node` brings its operands to one scale."""
    readers = [each for value in operands(node) if (each := produced_by(value, "DequantizeLinear"))]
    is_wide = any(_stored_bytes(each.outputs[0]) > 1 for each in readers)
    return max((grid_of(each).scale for each in readers), default=0) * (1 if is_wide else 2.0**-7)


def _float_sum_error(layer: ir.Node) -> float:
    """How far the graph's float32 sums may be from exact ones: 2**-22 of each product, which has 16 bits."""
    _, weight, bias = operands(layer)
    dequantizer = produced_by(bias, "DequantizeLinear")
    if not dequantizer or (units := constant_of(operands(dequantizer)[1])) is None:
        return math.inf
    products = math.prod(shape_of(weight)) / shape_of(bias)[0]
    return float(units.max()) * (0.5 + products * 2.0**-6)


def _stored_bytes(dequantized: ir.Value) -> int:
    node = dequantized.producer()
    return dtype_of(operands(node)[0]).itemsize if node else 0
