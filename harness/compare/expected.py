"""The comparison with the user's own outputs."""

from dataclasses import replace

import numpy as np

from ..triage.diagnosis import Stage
from .accuracy import accuracy_difference
from .comparison import Comparison
from .device import device_difference
from .differences import Difference, Sides
from .run import Answer, Run


class Expectation(Comparison):
    in_real_values = True

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.expected

    def _differences(self) -> list[Difference | None]:
        """Integers are held to the limits of the device comparison, and real numbers to those of accuracy."""
        run, tolerance, side = self.run, self.tolerance, Sides("expected")
        as_source, found = replace(run, source=self.answer), []
        for index, (stored, right) in enumerate(zip(run.outputs, self.answer.outputs, strict=True)):
            if run.at_near_ties and run.source:
                first, tipped = run.source.outputs[index], run.at_near_ties.outputs[index]
                right = np.where(right == first, tipped, right).astype(right.dtype)
            if right.dtype.kind == "f":
                found.append(accuracy_difference(as_source, index, stored, right, right, tolerance, side))
            else:
                found.append(device_difference(run, index, right, tolerance, side))
        return found

    def blame(self) -> tuple[Stage, str]:
        others = " and ".join(each.name for each in (self.run.reference, self.run.source) if each)
        if not others and not self.run.is_reference:
            return "compiler-or-device", "device, or the expected outputs"
        reason = f"the device agrees with {others}" if others else "the engine is the reference model"
        return "expected", f"the expected outputs, or the model ({reason})"
