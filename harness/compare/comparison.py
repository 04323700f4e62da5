"""The device's outputs beside one right answer: whether that holds, its figures and its message."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from hilt.passes.base.program import Array

from ..tolerance import Tolerance
from ..triage.diagnosis import Stage
from .differences import Difference, steps_between
from .patterns import patterns
from .run import Answer, Run, lowest_sqnr, real_values

_MAX_OUTPUTS_SHOWN = 5


class Comparison(ABC):
    takes_tolerance: ClassVar[bool] = True
    in_real_values: ClassVar[bool] = False
    """Whether the answer is in the source's types, and not in the device's."""

    def __init__(self, run: Run, answer: Answer, tolerance: Tolerance) -> None:
        self.run, self.answer, self.tolerance = run, answer, tolerance

    @staticmethod
    @abstractmethod
    def answer_in(run: Run) -> Answer | None:
        """None if this comparison cannot be made for the run."""

    @abstractmethod
    def _differences(self) -> Sequence[Difference | None]:
        """One for each output."""

    @abstractmethod
    def blame(self) -> tuple[Stage, str]:
        """Whose fault a failure is, and why, as far as the comparisons alone can tell."""

    @cached_property
    def differences(self) -> Sequence[Difference | None]:
        return self._differences()

    @property
    def holds(self) -> bool:
        return not any(self.differences)

    @property
    def failing(self) -> list[int]:
        """The indices of the outputs that fail it."""
        return [index for index, each in enumerate(self.differences) if each]

    @property
    def actual(self) -> Sequence[Array]:
        return self.run.outputs

    @property
    def max_steps(self) -> int:
        pairs = (
            pair for pair in zip(self.actual, self.answer.outputs, strict=True) if pair[1].dtype.kind in "iu"
        )
        return max((int(steps_between(*pair).max(initial=0)) for pair in pairs), default=0)

    @property
    def sqnr_db(self) -> float:
        """The worst output's, against whichever right answer it is nearest to."""
        run = self.run
        answers = [each.outputs for each in (self.answer, run.in_float64, run.at_near_ties) if each]
        return min(
            max(lowest_sqnr([port], [stored], [outputs[index]]) for outputs in answers)
            for index, (port, stored) in enumerate(zip(run.ports, self.actual, strict=True))
        )

    def lines(self) -> list[str]:
        """What differs, without the blame."""
        failures = [(self.run.ports[index], self.differences[index]) for index in self.failing]
        lines = []
        for port, difference in failures[:_MAX_OUTPUTS_SHOWN]:
            assert difference is not None
            lines += [
                f"output '{port.name}' {self._place()} differs from {self._title()}",
                f"  {difference.text}",
            ]
            lines += [f"  hint: {difference.hint}"] if difference.hint else []
        if len(failures) > _MAX_OUTPUTS_SHOWN:
            lines.append(f"and {len(failures) - _MAX_OUTPUTS_SHOWN} more outputs")
        return lines + [f"  hint: {hint}" for hint in self._hints() if hint]

    def message(self, notes: Sequence[str] = (), blame: str | None = None) -> str:
        details = [*notes, f"blame: {blame or self.blame()[1]}"]
        if self.takes_tolerance and (precision := self.run.precision) != "fp32":
            details.append(
                f"next: a guess is the rounding or the range of {precision}; see if it passes in fp32"
            )
        if self.takes_tolerance and (passing := _passing_tolerance(list(filter(None, self.differences)))):
            details.append(f"this comparison would pass with Tolerance({passing})")
        return "\n".join([*self.lines(), *(f"  {line}" for line in details)])

    def _title(self) -> str:
        return self.answer.name

    def _place(self) -> str:
        return f"on {self.run.engine}"

    def _hints(self) -> list[str | None]:
        ports, actual, right = self.run.ports, self.actual, self.answer.outputs
        if self.in_real_values:
            actual, right = (list(map(real_values, ports, each)) for each in (actual, right))
        names = [port.name for port in ports]
        return [next(patterns(i, names, actual[i], right), None) for i in self.failing[:_MAX_OUTPUTS_SHOWN]]


def _passing_tolerance(found: Sequence[Difference]) -> str | None:
    loosest: dict[str, float] = {}
    for difference in found:
        if difference.passing is None:
            return None
        name, value = difference.passing
        choose = min if name == "min_sqnr_db" else max
        loosest[name] = choose(value, loosest.get(name, value))
    return ", ".join(f"{name}={value}" for name, value in loosest.items())
