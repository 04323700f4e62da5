"""The comparison with the model that the checked one was made from, or that has kept its own state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hilt.passes.base.program import Array

from ..triage.diagnosis import Stage
from .accuracy import Accuracy, accuracy_difference
from .differences import Difference, Sides
from .run import Answer, Run, lowest_sqnr


class Original(Accuracy):
    """An answer's caveat says that the model has state."""

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.original

    def _differences(self) -> list[Difference | None]:
        run = self.run
        is_implied = run.source and run.original_precision == "fp32" and not self.answer.caveat
        # Then the device has been held to the model, and the model more tightly to its source.
        return [None] * len(run.ports) if is_implied else self._of(run.outputs)

    def _of(self, stored: Sequence[Array]) -> list[Difference | None]:
        run, found = replace(self.run, source=self.answer), []
        if run.original_precision == "int":
            run = replace(run, after_quantization=frozenset(port.position for port in run.ports))
        elif run.original_precision != "fp32":
            run = replace(run, source_precision=run.original_precision)
        for index, (array, right) in enumerate(zip(stored, self.answer.outputs, strict=True)):
            if (tipped := run.at_near_ties) and self.run.source and right.shape == array.shape:
                first = self.run.source.outputs[index]
                right = np.where(np.isclose(right, first, 1e-4, 0), tipped.outputs[index], right).astype(
                    right.dtype
                )
            found.append(
                accuracy_difference(run, index, array, right, right, self.tolerance, Sides("source"))
            )
        return found

    @property
    def sqnr_db(self) -> float:
        return lowest_sqnr(self.run.ports, self.run.outputs, self.answer.outputs)

    def lines(self) -> list[str]:
        name = (
            f"{self.answer.name}, which has kept its own state"
            if self.answer.caveat
            else f"the source, in {self.answer.name}"
        )
        return [
            line.replace(f"differs from {self.answer.name}", f"differs from {name}")
            for line in super().lines()
        ]

    def blame(self) -> tuple[Stage, str]:
        run, own = self.run, self.run.source or self.run.reference
        if self.answer.caveat:
            stage: Stage = "quantization" if run.quantized else "rounding"
            return stage, f"{stage} of the state ({self.answer.caveat}; this run by itself is right)"
        if own is None and not run.is_reference:
            return "compiler-or-device", "device, or what made the model from its source"
        outputs = own.outputs if own else run.outputs
        ratio = lowest_sqnr(run.ports, outputs, self.answer.outputs)
        if not run.source or any(self._of(outputs)):
            where = f"in {own.name}" if own else "on the reference model"
            return (
                "model",
                f"what made the model from its source ({where} it is itself {ratio:.1f} dB from that)",
            )
        stage = "quantization" if run.quantized else "rounding"
        return (
            stage,
            f"{stage}, on top of the model's own error (that alone leaves {ratio:.1f} dB, and passes)",
        )
