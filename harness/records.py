"""What one call did, for the summary, reports and baselines. Loads with the plugin: no heavy imports."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from hilt.targets.engine import Engine
    from hilt.targets.lab.pool.roster import Roster
    from hilt.targets.registry import TargetSpec


@dataclass(frozen=True)
class CheckRecord:
    """One call of `run`, `check` or `evaluate`. Its fields are plain, so that pytest-xdist can carry them."""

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

    score: Mapping[str, Any] | None = None
    """The fields of an evaluation's `Score`."""

    hashes: Mapping[str, str] = field(default_factory=dict)
    """Of its "model", "data", "program", "stream" and "firmware", as far as it got and has them."""

    settings: Mapping[str, str] = field(default_factory=dict)
    """The keywords and lab keys that were in force. Both are only for a report or a history."""


@dataclass(frozen=True)
class Listener:
    """Hears of every call in this process, as the plugin does while a test runs."""

    hear: Callable[[TargetSpec, Engine, Roster, CheckRecord], None]
    triage_seconds: float

    hear_layers: Callable[[CheckRecord, Hashable, Callable[[], Sequence[Any]]], None] | None = None
    """Only for a report. It is given what tells one program from another, and a way to its `Layer`s."""

    wants_hashes: bool = False


listeners: list[Listener] = []
"""Only the last one hears. It is no context variable, since a test may check in other threads."""
