"""The closing summary: what ran on which engine, and the lab's faults."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pytest

from hilt.targets.lab.pool.roster import Incident

from ..records import CheckRecord
from ..report.summary import Totals, summarize_incidents
from ..text import counted, first_few, printable
from .attempts import Attempts
from .targets import passed_over

_MAX_TESTS_SHOWN = 8


def pytest_configure(config: pytest.Config) -> None:
    summary = _Summary()
    config.pluginmanager.register(summary, "hilt-summary")
    config.pluginmanager.register(Attempts(summary.add), "hilt-summary-attempts")


class _Summary:
    def __init__(self) -> None:
        self._by_target: defaultdict[str, Totals] = defaultdict(Totals)
        self._incidents: list[tuple[str, Incident]] = []
        self._reruns: Counter[str] = Counter()
        self._files: set[str] = set()

    def add(self, reports: list[pytest.TestReport], is_replaced: bool) -> None:
        """Of an attempt that failed and is run again, only what went wrong counts."""
        test = reports[0].nodeid
        records = [each for report in reports for each in getattr(report, "hilt_checks", ())]
        for where, fields, _ in records:
            if not is_replaced or fields["outcome"] in ("mismatched", "error"):
                self._by_target[where].add(CheckRecord(**fields))
        for report in reports:
            self._incidents += [(test, Incident(**each)) for each in getattr(report, "hilt_incidents", ())]
        if any(not connected for *_, connected in records):  # `connect` names its own target and lab file
            self._files.add(test.partition("::")[0])
        if records and is_replaced:
            self._reruns[test] += 1

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._by_target or self._reruns:
            terminalreporter.section("hilt")
        for line, is_warning in self._lines(terminalreporter.config):
            terminalreporter.line(printable(line), yellow=is_warning)

    def _lines(self, config: pytest.Config) -> Iterator[tuple[str, bool]]:
        for target, totals in sorted(self._by_target.items()):
            yield target, False
            yield from ((f"  {line}", False) for line in totals.lines())
        if self._reruns:
            tests = first_few(sorted(self._reruns), _MAX_TESTS_SHOWN)
            yield f"{counted(self._reruns.total(), 'attempt')} failed and ran again: {tests}", True
        if self._incidents:
            yield "faults of the lab", True
            yield from ((f"  {line}", False) for line in summarize_incidents(self._incidents))
        if self._files:
            folders = sorted({config.rootpath / Path(file).parent for file in self._files})
            yield from ((line, True) for line in passed_over(config, folders))
