"""What one call did, for the summary, reports and baselines. Loads with the plugin: no heavy imports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Activity:
    """One call of `run` or `check`. Its fields are plain, so that pytest-xdist can carry them."""

    engine: str
    outcome: Literal["passed", "mismatched", "ran", "error"]
    compared_with: Sequence[str] = ()
    max_steps: int | None = None
    sqnr_db: float | None = None
    """Each None where the comparison that gives it was not made."""

    host_nodes: Sequence[str] = ()
    """Those that ran on the host in the device's place, each as "name (op)"."""

    device: str = ""
    model: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    calibrated_on_inputs: bool = False
    """Whether the checked inputs were among the calibration samples, which flatters the SQNR."""
