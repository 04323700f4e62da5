"""The lines of the closing summary. The plugin loads this file: no heavy imports."""

from collections import Counter
from collections.abc import Sequence

from hilt.targets.lab.pool.roster import Incident

from ..evaluate.score import Score
from ..records import CheckRecord
from ..text import counted, first_few

_MAX_NODES_SHOWN = 8
_MAX_INCIDENTS_SHOWN = _MAX_SCORES_SHOWN = 20
_LASTING = ("quarantined", "returned")
_OUTCOMES = {
    "passed": ("check passed", "checks passed"),
    "mismatched": ("mismatch", "mismatches"),
    "ran": ("run without comparison", "runs without comparison"),
    "error": ("error", "errors"),
}


class Totals:
    """Of one engine's activities, which it does not keep: a run may have any number."""

    def __init__(self) -> None:
        self._outcomes: Counter[str] = Counter()
        self._devices: set[str] = set()
        self._references: set[str] = set()
        self._max_steps: int | None = None
        self._min_sqnr_db: float | None = None
        self._split = self._calibrated_on_inputs = 0
        self._host_nodes: dict[str, None] = {}
        self._scores: list[str] = []
        self._evaluations = 0

    def add(self, record: CheckRecord) -> None:
        self._outcomes[record.outcome] += 1
        self._devices.add(record.device)
        self._references.update(record.compared_with)
        self._split += bool(record.host_nodes)
        self._host_nodes |= dict.fromkeys(record.host_nodes)
        if record.score:
            self._evaluations += 1
            line = f"{record.model}: {Score(**record.score)}" + ", failed" * (record.outcome != "passed")
            self._scores = sorted([*self._scores, line])[:_MAX_SCORES_SHOWN]
        if record.outcome != "passed":
            return
        self._calibrated_on_inputs += record.calibrated_on_inputs
        if (steps := record.max_steps) is not None:
            self._max_steps = max(steps, self._max_steps or 0)
        if (ratio := record.sqnr_db) is not None:
            self._min_sqnr_db = ratio if self._min_sqnr_db is None else min(ratio, self._min_sqnr_db)

    def lines(self) -> list[str]:
        tally = [
            f"{count} {words[count > 1]}"
            for outcome, words in _OUTCOMES.items()
            if (count := self._outcomes[outcome])
        ]
        lines = [", ".join(tally), *(f"ran on {device}" for device in sorted(self._devices - {""}))]
        if self._references:
            lines.append(f"compared with {', '.join(sorted(self._references))}")
        figures = []
        if self._max_steps is not None:
            figures.append(f"at most {counted(self._max_steps, 'step')} from the reference")
        if self._min_sqnr_db is not None:
            figures.append(f"lowest SQNR against the source {self._min_sqnr_db:.1f} dB")
        if figures:
            lines.append(f"passed with {'; '.join(figures)}")
        lines += [f"evaluated {line}" for line in self._scores]
        if (more := self._evaluations - len(self._scores)) > 0:
            lines.append(f"and {counted(more, 'more evaluation')}, which --hilt-report shows")
        if count := self._calibrated_on_inputs:
            lines.append(
                f"{count} passed on inputs that were also the calibration; other data may fare worse"
            )
        if self._split:
            nodes = first_few(list(self._host_nodes), _MAX_NODES_SHOWN)
            lines.append(f"{self._split} ran partly on the host: {nodes}")
        return lines


def summarize_incidents(incidents: Sequence[tuple[str, Incident]]) -> list[str]:
    """Lines on the lab's faults, each given with its test. Every quarantine and return is shown."""
    retries = Counter(incident.device for _, incident in incidents if incident.kind == "retried")
    lines = [
        f"{count} {'retry' if count == 1 else 'retries'} after faults on {device}"
        for device, count in sorted(retries.items())
    ]
    faults = [f"{test}: {each}".splitlines()[0] for test, each in incidents if each.kind not in _LASTING]
    lines += faults[:_MAX_INCIDENTS_SHOWN]
    if len(faults) > _MAX_INCIDENTS_SHOWN:
        lines.append(f"and {len(faults) - _MAX_INCIDENTS_SHOWN} more, which -rA shows with their tests")
    for kind in _LASTING:
        by_device = {each.device: str(each) for _, each in incidents if each.kind == kind}
        lines += [text.splitlines()[0] for text in by_device.values()]
    return lines
