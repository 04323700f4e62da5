"""The comparisons of a run, in order. A verdict follows from the run alone, so a bundle replays to it."""

from dataclasses import dataclass
from functools import cached_property

from ..tolerance import Tolerance
from .accuracy import Accuracy
from .comparison import Comparison
from .device import Device, Silicon, Written
from .expected import Expectation
from .original import Original, OriginalSteps
from .passes import Emission, Passes
from .run import Run

Kinds = tuple[type[Comparison], ...]

OF_DEVICE: Kinds = (Written, Device, Silicon)
OF_SEGMENT: Kinds = (*OF_DEVICE, Passes, Emission)
"""Accuracy is a matter of the whole model."""

OF_MODEL: Kinds = (*OF_SEGMENT, OriginalSteps, Accuracy, Original, Expectation)


@dataclass(frozen=True)
class Verdict:
    run: Run
    tolerance: Tolerance
    kinds: Kinds = OF_MODEL

    @cached_property
    def failed(self) -> Comparison | None:
        """The first comparison that does not hold."""
        return next((each for each in self._made(self.kinds) if not each.holds), None)

    @property
    def max_steps(self) -> int:
        """From a quantized source or the reference, or else from the expected outputs. In any segment too."""
        own = [each.max_steps for each in self._in_steps]
        return max([*own, *(Verdict(run, self.tolerance).max_steps for run in self.run.segments)], default=0)

    @property
    def steps_from(self) -> str:
        """The name of what `max_steps` is counted from. Empty if nothing was compared in steps."""
        return next((each.answer.name for each in self._in_steps), "")

    @property
    def _in_steps(self) -> list[Comparison]:
        return self._made((OriginalSteps, Device, Expectation))[:1]

    @property
    def sqnr_db(self) -> float:
        return self._made((Original, Accuracy, Expectation))[0].sqnr_db

    def _made(self, kinds: Kinds) -> list[Comparison]:
        return [
            kind(self.run, answer, self.tolerance) for kind in kinds if (answer := kind.answer_in(self.run))
        ]
