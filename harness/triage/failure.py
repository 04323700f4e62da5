"""A failed check, with all that it takes to explain it and to run it again."""

from collections.abc import Sequence
from dataclasses import dataclass

from hilt.passes.base.program import Array, Segment
from hilt.targets.registry import TargetSpec

from ..compare.run import Evidence
from ..tolerance import Tolerance
from .diagnosis import Diagnosis


@dataclass(frozen=True)
class Trial:
    """One run of a program, and what it was compared with. `judge(evidence, tolerance)` is its verdict."""

    segment: Segment
    inputs: Sequence[Array]
    """One per input port, in the device's types."""

    evidence: Evidence
    earlier: Sequence[Sequence[Array]] = ()
    """For a program with state, the inputs of the runs before this one, oldest first."""


@dataclass(frozen=True)
class Failure:
    model: str
    device: str
    tolerance: Tolerance
    diagnosis: Diagnosis

    whole: Trial | None
    """With `fallback="host"`, the segment to blame; None if no segment fails on its own."""

    smallest: Trial | None = None
    """The fewest layers that were seen to fail, if those are not the whole."""

    log: str = ""
    """What the simulator or board printed up to the failure."""

    spec: TargetSpec | None = None
    """The target that was opened, where it is known."""
