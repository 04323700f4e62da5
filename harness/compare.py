"""The two comparisons of a check, made on outputs that have already been gathered."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.capabilities import Precision
from hilt.passes.program import Array, Port

from . import differences
from .differences import Difference
from .evidence import Evidence, Expected, lowest_sqnr, real_values
from .finding import (
    Finding,
    failed_comparison,
    pattern_hints,
    pattern_hints_in_real_values,
    unwritten_outputs,
)
from .tolerance import Tolerance

DEFAULT_MIN_SQNR_DB = 20.0
_REDUCED_MIN_SQNR_DB: dict[Precision, float] = {"tf32": 44.0, "fp16": 44.0, "bf16": 26.0}
"""At these precisions the limit for a single value is wide, and alone would pass a small error in all."""


def judge(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """None if the device agrees with the reference, then with the source, then with what the user gave."""
    if finding := judge_device(evidence, tolerance):
        return finding
    source, truth = evidence.source, evidence.source or evidence.reference
    if truth and any(found := accuracy_differences(evidence, evidence.device, truth, tolerance)):
        blame = _blame_lowering(evidence, tolerance) if source else "device or compiler"
        return failed_comparison(
            "accuracy", evidence, truth, found, pattern_hints_in_real_values(evidence, truth, found), blame
        )
    return _judge_given(evidence, evidence.given, tolerance) if evidence.given else None


def judge_device(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """Only the comparisons that can blame the device."""
    if finding := unwritten_outputs(evidence.engine, evidence.ports, evidence.unwritten):
        return finding
    if not (reference := evidence.reference):
        return None
    pairs = zip(evidence.ports, evidence.device, reference.outputs, strict=True)
    if not any(found := [_device_difference(*pair, evidence, tolerance) for pair in pairs]):
        return None
    blame = _blame_device(evidence, reference, tolerance)
    hints = pattern_hints(evidence.ports, evidence.device, reference.outputs, found)
    return failed_comparison(
        "device", evidence, reference, found, [*hints, *filter(None, [reference.caveat])], blame
    )


def is_lowered_well(evidence: Evidence, tolerance: Tolerance) -> bool:
    """Whether the deployed program, run by its reference, is known to agree with the source."""
    reference, source = evidence.reference, evidence.source
    if not (reference and source):
        return False
    return not any(accuracy_differences(evidence, reference.outputs, source, tolerance))


def accuracy_differences(
    evidence: Evidence, stored: Sequence[Array], truth: Expected, tolerance: Tolerance
) -> list[Difference | None]:
    return [
        _accuracy_difference(port, actual, expected, evidence, tolerance)
        for port, actual, expected in zip(evidence.ports, stored, truth.outputs, strict=True)
    ]


def _judge_given(evidence: Evidence, given: Expected, tolerance: Tolerance) -> Finding | None:
    """Integers are held to the limits of the device comparison, and real numbers to those of accuracy."""
    as_source, found = replace(evidence, source=given), []
    for port, stored, expected in zip(evidence.ports, evidence.device, given.outputs, strict=True):
        if expected.dtype.kind == "f":
            found.append(_accuracy_difference(port, stored, expected, as_source, tolerance, "expected"))
        else:
            found.append(_device_difference(port, stored, expected, evidence, tolerance, "expected"))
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
    port: Port,
    actual: Array,
    expected: Array,
    evidence: Evidence,
    tolerance: Tolerance,
    side: str = "reference",
) -> Difference | None:
    if actual.dtype.kind == "b":
        return differences.unequal(actual, expected, side)
    if actual.dtype.kind in "iu":
        default = evidence.allowed_steps if port.quantization else 0
        allowed = default if tolerance.max_steps is None else tolerance.max_steps
        return differences.beyond_steps(actual, expected, allowed, side)
    limits = differences.float_limits(expected, actual.dtype, tolerance, evidence.precision)
    return differences.non_finite(actual, expected, side) or differences.not_close(
        actual, expected, *limits, side
    )


def _accuracy_difference(
    port: Port, stored: Array, truth: Array, evidence: Evidence, tolerance: Tolerance, side: str = ""
) -> Difference | None:
    """Without a source the reference stands in, and only the limits that the user gave apply."""
    has_source = evidence.source is not None
    after_quantization = port.position in evidence.after_quantization
    side = side or ("source" if has_source else "reference")
    if stored.shape != truth.shape:
        return Difference(f"the device gives shape {list(stored.shape)}, the {side} {list(truth.shape)}")
    actual, expected = real_values(port, stored), real_values(port, truth)
    if actual.dtype.kind == "b":
        return differences.unequal(actual, expected, side)

    minimum_db = tolerance.min_sqnr_db
    limits = None
    given_limits = tolerance.rtol is not None or tolerance.atol is not None
    if port.quantization or (after_quantization and actual.dtype.kind == "f"):
        if minimum_db is None and has_source:
            minimum_db = DEFAULT_MIN_SQNR_DB
        if given_limits:
            step = port.quantization.scale if port.quantization else 0
            limits = (tolerance.rtol or 0, step if tolerance.atol is None else tolerance.atol)
    elif actual.dtype.kind == "f":
        limits = differences.float_limits(expected, _coarsest_float(port), tolerance, evidence.precision)
        if minimum_db is None and not given_limits:
            minimum_db = _REDUCED_MIN_SQNR_DB.get(evidence.precision)
    elif has_source or given_limits:
        limits = (tolerance.rtol or 0, tolerance.atol or 0)

    found = differences.non_finite(actual, expected, side)
    if not found and limits:
        found = differences.not_close(actual, expected, *limits, side)
    if not found and minimum_db is not None:
        found = differences.too_noisy(actual, expected, minimum_db, side)
    return found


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
    ratio = lowest_sqnr(evidence.ports, reference.outputs, source.outputs)
    return f"device or compiler (the lowered graph agrees with the source: {ratio:.1f} dB)"


def _blame_lowering(evidence: Evidence, tolerance: Tolerance) -> str:
    reference = evidence.reference
    if reference and is_lowered_well(evidence, tolerance):
        return f"device or compiler ({reference.name} agrees with the source)"
    cleared = f"the device agrees with {reference.name}" if reference else "the engine is the reference model"
    if evidence.quantized:
        return f"quantization or a lowering pass ({cleared})"
    return f"a lowering pass, or float rounding that the model amplifies ({cleared})"
