"""The comparisons that can blame the device."""

import math
from collections.abc import Sequence
from dataclasses import replace

from hilt.passes.base.program import Array

from ..tolerance import Tolerance
from ..triage.diagnosis import Stage
from . import differences
from .accuracy import accuracy_differences, is_lowered_well
from .comparison import Comparison
from .differences import Difference, Sides
from .floats import exact_difference, float_difference, float_limits
from .run import Answer, Run, lowest_sqnr


class Written(Comparison):
    """Whether the device wrote its outputs at all."""

    takes_tolerance = False

    @staticmethod
    def answer_in(run: Run) -> Answer:
        return run.reference or run.source or run.expected or run.original or Answer(run.engine, run.outputs)

    def _differences(self) -> list[Difference | None]:
        counts = self.run.never_written
        return [
            Difference(f"the device left {counts[index]} of {math.prod(port.shape)} values untouched")
            if index in counts
            else None
            for index, port in enumerate(self.run.ports)
        ]

    def lines(self) -> list[str]:
        pairs = zip(self.run.ports, self.differences, strict=True)
        return [
            f"output '{port.name}' not written {self._place()}: {each.text}" for port, each in pairs if each
        ]

    def blame(self) -> tuple[Stage, str]:
        return "compiler-or-device", "device or compiler"


class Device(Comparison):
    """With the exact host reference of the segment."""

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.reference

    def _differences(self) -> Sequence[Difference | None]:
        """A float device is right where it agrees with the source and its reference does not."""
        run, source, side = self.run, self.run.source, Sides("reference")
        found = [
            device_difference(run, i, each, self.tolerance, side)
            for i, each in enumerate(self.answer.outputs)
        ]
        if run.quantized or not (source and any(found)):
            return found
        strict = replace(run, precision="fp32", sizes={})
        of_reference = accuracy_differences(strict, self.answer.outputs, source, Tolerance())
        of_device = accuracy_differences(run, run.outputs, source, self.tolerance)
        return [None if b and not c else a for a, b, c in zip(found, of_reference, of_device, strict=True)]

    def _hints(self) -> list[str | None]:
        return [*super()._hints(), self.answer.caveat]

    def blame(self) -> tuple[Stage, str]:
        run, source = self.run, self.run.source
        if run.is_segment and source:
            reason = 'in a segment of a model that is split by fallback="host"'
        elif source is None:
            reason = "hilt did not change the model"
        elif not is_lowered_well(run, self.tolerance):
            reason = f"and the lowered graph, too, differs from {source.name}"
        else:
            ratio = lowest_sqnr(run.ports, self.answer.outputs, (run.at_near_ties or source).outputs)
            reason = f"the lowered graph agrees with the source: {ratio:.1f} dB"
        return "compiler-or-device", f"device or compiler ({reason})"


class Silicon(Comparison):
    """With hilt's model of the NPU, on the same command stream."""

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.silicon

    def _differences(self) -> list[Difference | None]:
        exact, side = replace(self.run, allowed_steps=0), Sides("model")
        return [
            device_difference(exact, i, each, self.tolerance, side)
            for i, each in enumerate(self.answer.outputs)
        ]

    def blame(self) -> tuple[Stage, str]:
        return "device", "device or its link (both ran the same command stream)"


def device_difference(
    run: Run, index: int, expected: Array, tolerance: Tolerance, side: Sides
) -> Difference | None:
    port, actual, sizes = run.ports[index], run.outputs[index], run.sizes_of(index)
    if actual.dtype.kind == "f":
        limits = float_limits(expected, actual.dtype, tolerance, run.precision, sizes)
        return float_difference(actual, expected, limits, sizes, side)
    if not run.quantized and not exact_difference(actual, expected, Tolerance(), sizes, side):
        return None
    if actual.dtype.kind == "b":
        return differences.unequal(actual, expected, side)
    default = run.allowed_steps if port.quantization else 0
    allowed = default if tolerance.max_steps is None else tolerance.max_steps
    return differences.beyond_steps(actual, expected, allowed, side)
