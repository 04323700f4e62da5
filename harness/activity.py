"""What ran on which engine, for the closing summary. Loads with the plugin: no heavy imports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hilt.targets.pool.roster import Incident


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


_MAX_NODES_SHOWN = 8
_MAX_INCIDENTS_SHOWN = 20
_OUTCOMES = {
    "passed": ("check passed", "checks passed"),
    "mismatched": ("mismatch", "mismatches"),
    "ran": ("run without comparison", "runs without comparison"),
    "error": ("error", "errors"),
}


def summarize(activities: Sequence[Activity]) -> list[str]:
    """Lines on one engine's activities."""
    counts = Counter(activity.outcome for activity in activities)
    tally = [
        f"{count} {_OUTCOMES[outcome][count > 1]}" for outcome, count in sorted(counts.items(), key=_order)
    ]
    lines = [", ".join(tally) or "nothing was run"]
    lines += [f"ran on {device}" for device in sorted({each.device for each in activities} - {""})]
    if references := sorted({name for activity in activities for name in activity.compared_with}):
        lines.append(f"compared with {', '.join(references)}")
    figures, passed = [], [activity for activity in activities if activity.outcome == "passed"]
    if steps := [activity.max_steps for activity in passed if activity.max_steps is not None]:
        figures.append(f"at most {count_steps(max(steps))} from the reference")
    if ratios := [activity.sqnr_db for activity in passed if activity.sqnr_db is not None]:
        figures.append(f"lowest SQNR against the source {min(ratios):.1f} dB")
    if figures:
        lines.append(f"passed with {'; '.join(figures)}")
    if split := [activity.host_nodes for activity in activities if activity.host_nodes]:
        names = list(dict.fromkeys(name for nodes in split for name in nodes))
        more = f" and {len(names) - _MAX_NODES_SHOWN} more" if len(names) > _MAX_NODES_SHOWN else ""
        lines.append(f"{len(split)} ran partly on the host: {', '.join(names[:_MAX_NODES_SHOWN])}{more}")
    return lines


def summarize_incidents(incidents: Sequence[tuple[str, Incident]]) -> list[str]:
    """Lines on the lab's faults, each given with its test. Every quarantine is shown."""
    retries = Counter(incident.device for _, incident in incidents if incident.kind == "retried")
    lines = [
        f"{count} {'retry' if count == 1 else 'retries'} after faults on {device}"
        for device, count in sorted(retries.items())
    ]
    faults = [f"{test}: {each}".splitlines()[0] for test, each in incidents if each.kind != "quarantined"]
    lines += faults[:_MAX_INCIDENTS_SHOWN]
    if len(faults) > _MAX_INCIDENTS_SHOWN:
        lines.append(f"and {len(faults) - _MAX_INCIDENTS_SHOWN} more, which -rA shows with their tests")
    quarantines = {each.device: str(each) for _, each in incidents if each.kind == "quarantined"}
    return lines + [text.splitlines()[0] for text in quarantines.values()]


def count_steps(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps} steps"


def _order(entry: tuple[str, int]) -> int:
    return list(_OUTCOMES).index(entry[0])
