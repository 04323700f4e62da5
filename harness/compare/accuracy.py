"""The comparison with the source model, which allows for quantization."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Precision
from hilt.passes.base.program import Array, Port

from ..tolerance import Tolerance
from ..triage.diagnosis import Stage
from . import differences
from .comparison import Comparison
from .differences import Difference, Sides
from .floats import exact_difference, float_difference, float_limits
from .parts import is_within_range, noisiest_part, part_indices
from .passes import Emission, Passes
from .run import Answer, Run, real_values

DEFAULT_MIN_SQNR_DB = 20.0
_REDUCED_MIN_SQNR_DB: dict[Precision, float] = {"tf32": 44.0, "fp16": 44.0, "bf16": 26.0}
"""At these precisions the limit for a single value is wide, and alone would pass a small error in all."""


class Accuracy(Comparison):
    in_real_values = True

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.source or run.reference

    def _differences(self) -> list[Difference | None]:
        return accuracy_differences(self.run, self.run.outputs, self.answer, self.tolerance)

    def _hints(self) -> list[str | None]:
        return [*super()._hints(), self.run.at_near_ties.caveat if self.run.at_near_ties else None]

    def blame(self) -> tuple[Stage, str]:
        run, reference = self.run, self.run.reference
        if not run.source:
            return "compiler-or-device", "device or compiler"
        if reference and is_lowered_well(run, self.tolerance):
            return "compiler-or-device", f"device or compiler ({reference.name} agrees with the source)"
        cleared = (
            f"the device agrees with {reference.name}" if reference else "the engine is the reference model"
        )
        if run.quantized and run.float_graph:
            return "lowering", f"quantization or TOSA emission (the float passes are right, and {cleared})"
        if run.quantized:
            return "lowering", f"quantization or a lowering pass ({cleared})"
        return "lowering", f"a lowering pass, or float rounding that the model amplifies ({cleared})"


def is_lowered_well(run: Run, tolerance: Tolerance) -> bool:
    """Whether the deployed program, run by its reference, is known to agree with the source."""
    reference, source = run.reference, run.source
    own = (kind(run, answer, tolerance) for kind in (Passes, Emission) if (answer := kind.answer_in(run)))
    if not (reference and source and all(each.holds for each in own)):
        return False
    return not any(accuracy_differences(run, reference.outputs, source, tolerance))


def accuracy_differences(
    run: Run, stored: Sequence[Array], truth: Answer, tolerance: Tolerance
) -> list[Difference | None]:
    """An output may agree with any right answer. If with none, the difference is from the last."""
    answers = [each for each in (run.in_float64, run.at_near_ties or truth) if each]
    side, found = Sides("source" if run.source else "reference"), []
    for index, array in enumerate(stored):
        first = truth.outputs[index]
        each = [
            accuracy_difference(run, index, array, answer, first, tolerance, side)
            for answer in {id(a): a for a in (first, *(e.outputs[index] for e in answers))}.values()
        ]
        found.append(each[-1 if run.at_near_ties else 0] if all(each) else None)
    return found


def accuracy_difference(
    run: Run,
    index: int,
    stored: Array,
    answer: Array,
    first: Array,
    tolerance: Tolerance,
    side: Sides,
) -> Difference | None:
    """Without a source the reference stands in, and only the limits that the user gave apply."""
    port, sizes, has_source = run.ports[index], run.sizes_of(index), run.source is not None
    if stored.shape != answer.shape:
        return Difference(
            f"the device gives shape {list(stored.shape)}, the {side.expected} {list(answer.shape)}"
        )
    actual, expected = real_values(port, stored), real_values(port, answer)
    minimum_db, has_limits = tolerance.min_sqnr_db, tolerance.rtol is not None or tolerance.atol is not None

    if actual.dtype.kind == "f" and not (port.quantization or port.position in run.after_quantization):
        if minimum_db is None and not has_limits:
            minimum_db = _REDUCED_MIN_SQNR_DB.get(run.coarsest)
        limits = float_limits(real_values(port, first), _coarsest_float(port), tolerance, run.coarsest, sizes)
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
