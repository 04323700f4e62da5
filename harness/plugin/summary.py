"""The closing summary: what ran on which engine, and the lab's faults."""

from collections import defaultdict

import pytest

from hilt.targets.pool.roster import Incident

from ..activity import Activity
from ..summary import Totals, summarize_incidents


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Summary(), "hilt-summary")


class _Summary:
    def __init__(self) -> None:
        self._by_target: defaultdict[str, Totals] = defaultdict(Totals)
        self._incidents: list[tuple[str, Incident]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for where, fields in getattr(report, "hilt_activities", ()):
            self._by_target[where].add(Activity(**fields))
        for fields in getattr(report, "hilt_incidents", ()):
            self._incidents.append((report.nodeid, Incident(**fields)))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._by_target:
            terminalreporter.section("hilt")
        for target, totals in sorted(self._by_target.items()):
            terminalreporter.line(target)
            for line in totals.lines():
                terminalreporter.line(f"  {line}")
        if self._incidents:
            terminalreporter.line("faults of the lab", yellow=True)
            for line in summarize_incidents(self._incidents):
                terminalreporter.line(f"  {line}")
