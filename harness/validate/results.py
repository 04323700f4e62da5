"""What a validation has found so far."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

ZOO = "zoo"
"""Stands among the operators for hilt's own models."""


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


@dataclass
class Validation:
    target: str
    engine: str
    scope: str
    """Which tests apply to this target, in a sentence."""

    operators: list[str]
    """Those asked for."""

    started: str
    seconds: float = 0.0
    devices: list[dict[str, str]] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    unfinished: str | None = "it was killed, or is still running"
    """Why some tests have no verdict. None once all have."""

    def counts(self, operator: str | None = None) -> dict[Status, int]:
        found = Counter(each.status for each in self.outcomes if operator in (None, each.operator))
        return {status: found[status] for status in Status}
