"""A failed check, with all that it takes to explain it and to run it again."""

from dataclasses import dataclass

from hilt.targets.engine import DeviceSpec
from hilt.targets.registry import TargetSpec

from ..compare.comparison import Comparison
from ..compare.run import Run
from .diagnosis import Diagnosis


@dataclass(frozen=True)
class Failure:
    model: str
    comparison: Comparison
    diagnosis: Diagnosis

    whole: Run | None
    """With `fallback="host"`, the segment to blame; None if no segment fails on its own."""

    smallest: Run | None
    """The fewest layers that were seen to fail, if those are not the whole."""

    target: TargetSpec
    ran_on: DeviceSpec
    device: str
    """In its own words, such as a GPU's model and driver."""

    log: str
    """What the simulator or board printed up to the failure."""
