"""The comparison with the model that the checked one was made from, or that has kept its own state."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hilt.passes.base.program import Array, Port
from hilt.targets.formats import format_of

from ..triage.diagnosis import Stage
from .accuracy import Accuracy, accuracy_difference
from .comparison import Comparison
from .device import device_difference
from .differences import Difference, Sides, steps_between
from .run import NPU_MODEL, Answer, Run, as_stored, lowest_sqnr

_UNCLEARED: tuple[Stage, str] = "compiler-or-device", "device, or what made the model from its source"
_NOISE_MARGIN = 2
_LEAST_SPAN = 8
"""The source's output must span so many times the allowance, or noise would pass."""


class OriginalSteps(Comparison):
    """Of the outputs that a quantized source has rounded to the very steps of the file's."""

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        outputs = run.original.outputs if run.original else ()
        return run.original if any(map(_is_in_steps, run.ports, outputs)) else None

    def _differences(self) -> list[Difference | None]:
        return [
            device_difference(self.run, index, right, self.tolerance, Sides("source"))
            if _is_in_steps(port, right)
            else None
            for index, (port, right) in enumerate(zip(self.run.ports, self.answer.outputs, strict=True))
        ]

    def _title(self) -> str:
        return f"the source, in {self.answer.name}"

    def blame(self) -> tuple[Stage, str]:
        if not (self.run.reference or _is_device_cleared(self.run)):
            return _UNCLEARED
        return "model", "what made the model from its source (the device computes what the file says)"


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
            if _is_in_steps(run.ports[index], right):  # so that only the user's own limits are left
                alone = replace(run, source=None)
                found.append(
                    accuracy_difference(alone, index, array, right, right, self.tolerance, Sides("source"))
                )
                continue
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

    def _title(self) -> str:
        name = self.answer.name
        return f"{name}, which has kept its own state" if self.answer.caveat else f"the source, in {name}"

    def blame(self) -> tuple[Stage, str]:
        run, own = self.run, self.run.source or self.run.reference
        if self.answer.caveat:
            stage: Stage = "quantization" if run.quantized else "rounding"
            return stage, f"{stage} of the state ({self.answer.caveat}; this run by itself is right)"
        if own is None and not _is_device_cleared(run):
            cure = "; the quantized model as `source` would tell which" * (run.original_precision != "int")
            return _UNCLEARED[0], _UNCLEARED[1] + cure
        outputs = own.outputs if own else run.outputs
        ratio = lowest_sqnr(run.ports, outputs, self.answer.outputs)
        if not run.source or any(self._of(outputs)):
            where = (
                f"in {own.name}"
                if own
                else "on the reference model"
                if run.is_reference
                else f"on {NPU_MODEL}"
            )
            return (
                "model",
                f"what made the model from its source ({where} it is itself {ratio:.1f} dB from that)",
            )
        stage = "quantization" if run.quantized else "rounding"
        return (
            stage,
            f"{stage}, on top of the model's own error (that alone leaves {ratio:.1f} dB, and passes)",
        )


def in_steps(run: Run, rounding: Callable[[], Sequence[Array]]) -> Run:
    """With the source's outputs as stored integers, where they can be, and the steps that are allowed.

    One value that rounds the other way moves all that follows it. So beyond the format's own allowance,
    it counts how far such rounding moves the source itself.
    """
    assert run.original is not None
    assert run.segment is not None
    usual = format_of(run.segment).steps_from_source
    pairs = zip(run.ports, run.original.outputs, strict=True)
    stored = [as_stored(port, x) if x.shape == port.shape and port.quantization else x for port, x in pairs]
    run = replace(run, original=replace(run.original, outputs=stored))
    counted = [index for index, port in enumerate(run.ports) if _is_in_steps(port, stored[index])]
    apart = max((int(steps_between(run.outputs[i], stored[i]).max(initial=0)) for i in counted), default=0)
    if apart <= usual:
        return run
    spread = rounding()
    grids = ((spread[i], grid) for i in counted if spread and (grid := run.ports[i].quantization))
    own = max((round(float(each.max(initial=0)) / grid.scale) for each, grid in grids), default=0)
    span = max(int(np.ptp(stored[i].astype(np.int64))) for i in counted if stored[i].size)
    allowed = max(usual, min(_NOISE_MARGIN * own, span // _LEAST_SPAN))
    warning = (
        f"{run.engine} is {apart} steps from the source, which is allowed only because rounding alone moves "
        f"that by {own}; a small fault would not show, so evaluate the model on a data set too"
    )
    return replace(run, allowed_steps=allowed, warnings=[warning] * (apart <= allowed))


def _is_in_steps(port: Port, right: Array) -> bool:
    return bool(port.quantization) and right.dtype == port.device_dtype and right.shape == port.shape


def _is_device_cleared(run: Run) -> bool:
    return run.is_reference or all(each.silicon for each in run.segments or [run])
