"""The comparisons of a check, made on outputs that have already been gathered."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Precision
from hilt.passes.base.program import Array, Port

from ..tolerance import Tolerance
from . import differences
from .comparison import (
    Finding,
    failed_comparison,
    pattern_hints,
    pattern_hints_in_real_values,
    unwritten_outputs,
)
from .differences import Difference, Sides
from .floats import exact_difference, float_difference, float_limits
from .parts import is_within_range, noisiest_part, part_indices
from .run import Evidence, Expected, Sizes, lowest_sqnr, real_values

Verdict = Callable[[Evidence, Tolerance], Finding | None]

DEFAULT_MIN_SQNR_DB = 20.0
_REDUCED_MIN_SQNR_DB: dict[Precision, float] = {"tf32": 44.0, "fp16": 44.0, "bf16": 26.0}
"""At these precisions the limit for a single value is wide, and alone would pass a small error in all."""

_SOURCE, _REFERENCE, _EXPECTED = Sides("source"), Sides("reference"), Sides("expected")


def judge(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """The first comparison that fails: the device's, the lowering's, accuracy, then what the user gave."""
    if finding := judge_device(evidence, tolerance) or judge_lowering(evidence):
        return finding
    source, truth = evidence.source, evidence.source or evidence.reference
    if truth and any(found := accuracy_differences(evidence, evidence.device, truth, tolerance)):
        blame = _blame_lowering(evidence, tolerance) if source else "device or compiler"
        hints = pattern_hints_in_real_values(evidence, truth, found)
        ties = evidence.at_near_ties.caveat if evidence.at_near_ties else None
        return failed_comparison("accuracy", evidence, truth, found, [*hints, *filter(None, [ties])], blame)
    return _judge_given(evidence, evidence.given, tolerance) if evidence.given else None


def judge_device(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """Only the comparisons that can blame the device."""
    if finding := unwritten_outputs(evidence.engine, evidence.ports, evidence.unwritten):
        return finding
    indices = range(len(evidence.ports))
    if reference := evidence.reference:
        found = [
            _device_difference(evidence, i, reference.outputs[i], tolerance, _REFERENCE) for i in indices
        ]
        if any(found := _but_for_faults_of_the_reference(evidence, found, tolerance)):
            blame = _blame_device(evidence, reference, tolerance)
            hints = pattern_hints(evidence.ports, evidence.device, reference.outputs, found)
            hints += filter(None, [reference.caveat])
            return failed_comparison("device", evidence, reference, found, hints, blame)
    if silicon := evidence.silicon:
        exact, side = replace(evidence, allowed_steps=0), Sides("model")
        if any(found := [_device_difference(exact, i, silicon.outputs[i], tolerance, side) for i in indices]):
            hints = pattern_hints(evidence.ports, evidence.device, silicon.outputs, found)
            blame = "device or its link (both ran the same command stream)"
            return failed_comparison("silicon", evidence, silicon, found, hints, blame)
    return None


def judge_lowering(evidence: Evidence) -> Finding | None:
    """The comparisons of hilt's own work. They allow for rounding alone, so no tolerance applies."""
    source, graph, indices = evidence.source, evidence.float_graph, range(len(evidence.ports))
    if source and graph and any(found := pass_differences(evidence, graph.outputs)):
        blame = "import or a pass, a fault in hilt (nothing has been quantized or narrowed at that point)"
        hints = pattern_hints(evidence.ports, graph.outputs, source.outputs, found)
        return failed_comparison("passes", evidence, source, found, hints, blame)
    if graph := evidence.quantized_graph:
        found = [
            emission_difference(evidence.ports[i], evidence.deployed[i], graph.outputs[i]) for i in indices
        ]
        if any(found):
            blame = f"TOSA emission, a fault in hilt ({graph.caveat})"
            return failed_comparison("emission", evidence, graph, found, [], blame)
    return None


def pass_differences(evidence: Evidence, outputs: Sequence[Array]) -> list[Difference | None]:
    """Of a float graph's `outputs` from the source's."""
    assert evidence.source is not None
    found, side = [], Sides("source", "graph")
    for index, (port, actual) in enumerate(zip(evidence.ports, outputs, strict=True)):
        own = evidence.sizes_of(index)
        sizes = replace(own, device_rounding=own.rounding)
        answers = [each.outputs[index] for each in (evidence.source, evidence.in_float64) if each]
        each = [_pass_difference(port, actual, answer, answers[0], sizes, side) for answer in answers]
        found.append(each[0] if all(each) else None)
    return found


def emission_difference(port: Port, stored: Array, graph: Array) -> Difference | None:
    """Of the program's output from its quantized graph's, which may round a last step the other way."""
    side = Sides("graph", "program")
    if not port.quantization:
        actual = port.from_device(stored)
        return differences.unequal(actual, graph.astype(actual.dtype), side)
    steps = port.quantization.quantize(real_values(port, graph), stored.dtype)
    return differences.beyond_steps(stored, steps, 1, side)


def is_lowered_well(evidence: Evidence, tolerance: Tolerance) -> bool:
    """Whether the deployed program, run by its reference, is known to agree with the source."""
    reference, source = evidence.reference, evidence.source
    if not (reference and source) or judge_lowering(evidence):
        return False
    return not any(accuracy_differences(evidence, reference.outputs, source, tolerance))


def accuracy_differences(
    evidence: Evidence, stored: Sequence[Array], truth: Expected, tolerance: Tolerance
) -> list[Difference | None]:
    """An output may agree with any right answer. If with none, the difference is from the last."""
    answers = [each for each in (evidence.in_float64, evidence.at_near_ties or truth) if each]
    side, found = _SOURCE if evidence.source else _REFERENCE, []
    for index, array in enumerate(stored):
        first = truth.outputs[index]
        each = [
            _accuracy_difference(evidence, index, array, answer, first, tolerance, side)
            for answer in {id(a): a for a in (first, *(e.outputs[index] for e in answers))}.values()
        ]
        found.append(each[-1 if evidence.at_near_ties else 0] if all(each) else None)
    return found


def _but_for_faults_of_the_reference(
    evidence: Evidence, found: Sequence[Difference | None], tolerance: Tolerance
) -> list[Difference | None]:
    """A float device is right where it agrees with the source and its reference does not."""
    reference, source = evidence.reference, evidence.source
    if evidence.quantized or not (reference and source and any(found)):
        return list(found)
    strict = replace(evidence, precision="fp32", sizes={})
    of_reference = accuracy_differences(strict, reference.outputs, source, Tolerance())
    of_device = accuracy_differences(evidence, evidence.device, source, tolerance)
    return [None if b and not c else a for a, b, c in zip(found, of_reference, of_device, strict=True)]


def _judge_given(evidence: Evidence, given: Expected, tolerance: Tolerance) -> Finding | None:
    """Integers are held to the limits of the device comparison, and real numbers to those of accuracy."""
    as_source, found = replace(evidence, source=given), []
    for index, expected in enumerate(given.outputs):
        if evidence.at_near_ties and evidence.source:
            first, tipped = evidence.source.outputs[index], evidence.at_near_ties.outputs[index]
            expected = np.where(expected == first, tipped, expected).astype(expected.dtype)
        if expected.dtype.kind == "f":
            stored = evidence.device[index]
            found.append(
                _accuracy_difference(as_source, index, stored, expected, expected, tolerance, _EXPECTED)
            )
        else:
            found.append(_device_difference(evidence, index, expected, tolerance, _EXPECTED))
    if not any(found):
        return None
    others = " and ".join(each.name for each in (evidence.reference, evidence.source) if each)
    blame = f"the expected outputs, or the model (the device agrees with {others})"
    return failed_comparison(
        "given",
        evidence,
        given,
        found,
        pattern_hints_in_real_values(evidence, given, found),
        blame if others else "device, or the expected outputs",
    )


def _device_difference(
    evidence: Evidence, index: int, expected: Array, tolerance: Tolerance, side: Sides
) -> Difference | None:
    port, actual, sizes = evidence.ports[index], evidence.device[index], evidence.sizes_of(index)
    if actual.dtype.kind == "f":
        limits = float_limits(expected, actual.dtype, tolerance, evidence.precision, sizes)
        return float_difference(actual, expected, limits, sizes, side)
    if not evidence.quantized and not exact_difference(actual, expected, Tolerance(), sizes, side):
        return None
    if actual.dtype.kind == "b":
        return differences.unequal(actual, expected, side)
    default = evidence.allowed_steps if port.quantization else 0
    allowed = default if tolerance.max_steps is None else tolerance.max_steps
    return differences.beyond_steps(actual, expected, allowed, side)


def _pass_difference(
    port: Port, output: Array, answer: Array, first: Array, sizes: Sizes, side: Sides
) -> Difference | None:
    """`first` is the source's own output, which sets the limits for any answer."""
    if output.shape != answer.shape:
        return Difference(f"the graph gives shape {list(output.shape)}, the source {list(answer.shape)}")
    actual, expected = real_values(port, output), real_values(port, answer)
    if actual.dtype.kind != "f":
        return exact_difference(actual, expected, Tolerance(), sizes, side)
    dtype = port.dtype if port.dtype.kind == "f" else actual.dtype
    limits = float_limits(
        real_values(port, first), dtype, Tolerance(), "fp32", sizes, allows_any_rounding=True
    )
    return float_difference(actual, expected, limits, sizes, side)


def _accuracy_difference(
    evidence: Evidence,
    index: int,
    stored: Array,
    answer: Array,
    first: Array,
    tolerance: Tolerance,
    side: Sides,
) -> Difference | None:
    """Without a source the reference stands in, and only the limits that the user gave apply."""
    port, sizes, has_source = evidence.ports[index], evidence.sizes_of(index), evidence.source is not None
    if stored.shape != answer.shape:
        return Difference(
            f"the device gives shape {list(stored.shape)}, the {side.expected} {list(answer.shape)}"
        )
    actual, expected = real_values(port, stored), real_values(port, answer)
    minimum_db, has_limits = tolerance.min_sqnr_db, tolerance.rtol is not None or tolerance.atol is not None

    if actual.dtype.kind == "f" and not (port.quantization or port.position in evidence.after_quantization):
        if minimum_db is None and not has_limits:
            minimum_db = _REDUCED_MIN_SQNR_DB.get(evidence.precision)
        limits = float_limits(
            real_values(port, first), _coarsest_float(port), tolerance, evidence.precision, sizes
        )
        return float_difference(actual, expected, limits, sizes, side, minimum_db)

    found = differences.non_finite(actual, expected, side)
    if actual.dtype.kind != "f" and (has_source or has_limits or actual.dtype.kind == "b"):
        found = exact_difference(actual, expected, tolerance, sizes, side)
    elif not found and has_limits:
        step = port.quantization.scale if port.quantization else 0
        atol = step if tolerance.atol is None else tolerance.atol
        found = differences.not_close(actual, expected, tolerance.rtol or 0, atol, side)
    if not found and minimum_db is not None and actual.dtype.kind != "b":
        found = differences.too_noisy(actual, expected, minimum_db, side)
    if found or actual.dtype.kind != "f" or not has_source:
        return found
    parts = part_indices(sizes.parts, expected)
    excused = is_within_range(actual, expected, parts, sizes.calibrated_range)
    least_db = DEFAULT_MIN_SQNR_DB if minimum_db is None else min(minimum_db, DEFAULT_MIN_SQNR_DB)
    return noisiest_part(actual, expected, parts, excused, least_db, side)


def _coarsest_float(port: Port) -> np.dtype[Any]:
    floats = [dtype for dtype in (port.dtype, port.device_dtype) if dtype.kind == "f"]
    return min(floats, key=lambda dtype: dtype.itemsize)


def _blame_device(evidence: Evidence, reference: Expected, tolerance: Tolerance) -> str:
    source = evidence.source
    if evidence.is_segment:
        return 'device or compiler (in a segment of a model that is split by fallback="host")'
    if source is None:
        return "device or compiler (hilt did not change the model)"
    if not is_lowered_well(evidence, tolerance):
        return f"device or compiler (and the lowered graph, too, differs from {source.name})"
    ratio = lowest_sqnr(evidence.ports, reference.outputs, (evidence.at_near_ties or source).outputs)
    return f"device or compiler (the lowered graph agrees with the source: {ratio:.1f} dB)"


def _blame_lowering(evidence: Evidence, tolerance: Tolerance) -> str:
    reference = evidence.reference
    if reference and is_lowered_well(evidence, tolerance):
        return f"device or compiler ({reference.name} agrees with the source)"
    cleared = f"the device agrees with {reference.name}" if reference else "the engine is the reference model"
    if evidence.quantized and evidence.float_graph:
        return f"quantization or TOSA emission (the float passes are right, and {cleared})"
    if evidence.quantized:
        return f"quantization or a lowering pass ({cleared})"
    return f"a lowering pass, or float rounding that the model amplifies ({cleared})"
