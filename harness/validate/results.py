"""What a validation has found so far."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

ZOO = "zoo"
"""Stands among the operators for hilt's own models."""

Level = Literal["quick", "full"]


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    """A wrong result that nothing explains."""

    EXPLAINED = "explained"
    """No right result, for a known cause that is not the device's."""

    NOT_ACCEPTED = "not_accepted"
    COMPILER_BROKE = "compiler_broke"
    """It crashed or ran out of time, so nothing reached the device."""

    DEVICE_FAULT = "device_fault"
    """The device gave no result."""

    ERROR = "error"
    """A reference or hilt itself broke."""

    NOT_RUN = "not_run"


UNSETTLED = (Status.DEVICE_FAULT, Status.ERROR, Status.NOT_RUN)
"""Another attempt may give these tests a verdict."""


@dataclass(frozen=True)
class Outcome:
    operator: str
    test: str
    status: Status
    detail: str = ""
    """The difference, the compiler's reason or the error."""

    cause: str | None = None
    device: str = ""
    seconds: float = 0.0
    bundle: str | None = None
    """Relative to the report's folder."""

    on_model: Status | None = None
    """What became of it on hilt's Ethos-U model, with the same settings, if the device is another."""


@dataclass
class Validation:
    target: str
    engine: str
    applies: str
    """Which tests apply to this target, in a sentence."""

    offered: list[str]
    operators: list[str]
    """Those that apply, and those asked for."""

    level: Level
    versions: dict[str, str]
    started: str
    seconds: float = 0.0
    devices: list[dict[str, str]] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    unfinished: str | None = "it was killed, or is still running"
    """Why some tests have no verdict. None once all have."""

    done: dict[str, Level] = field(default_factory=dict)
    """The operators that have had all their tests of that level."""

    @property
    def is_whole(self) -> bool:
        """Whether every test that applies was asked for."""
        is_quick = self.level == "quick" and self.offered != [ZOO]
        return set(self.operators) >= set(self.offered) and not is_quick

    @property
    def scope(self) -> str:
        if self.is_whole:
            return f"{self.applies} All were chosen."
        left = [each for each in self.offered if each not in self.operators]
        which = f"{len(self.operators)} of {len(self.offered)} operators" if left else "every operator"
        listed = f" ({', '.join(self.operators)})" * bool(left)
        return f"PARTIAL: the {self.level} level, for {which}{listed}. {self.applies}"

    def counts(self, operator: str | None = None) -> dict[Status, int]:
        found = Counter(each.status for each in self.outcomes if operator in (None, each.operator))
        return {status: found[status] for status in Status}
