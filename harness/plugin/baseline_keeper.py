"""The baseline in the controller: the verdict on the run as a whole, the update and the summary."""

from pathlib import Path

import pytest

from hilt.passes.base.errors import ConfigError

from ..baseline import file
from ..baseline.tally import Reading, describe_comparison, describe_update, owner, some_of, updated
from ..text import printable
from .baseline_judge import Judge


def _file_of(test: str) -> str:
    return test.partition("::")[0]


class Keeper:
    def __init__(self, judge: Judge, pruning: bool) -> None:
        self._judge, self._pruning = judge, pruning
        self._runs: list[tuple[str, list[Reading]]] = []
        self._unused: list[tuple[str, tuple[str, str]]] = []
        self._out_of_step: list[str] = []
        self._failed: set[str] = set()
        self._lines: list[tuple[str, bool]] = []
        """Each with whether it is a warning."""

    def add(self, reports: list[pytest.TestReport], is_replaced: bool) -> None:
        """One attempt at a test. Only the last one counts."""
        for report in () if is_replaced else reports:
            if report.failed or hasattr(report, "wasxfail"):
                self._failed.add(report.nodeid)
            if hasattr(report, "hilt_readings"):
                self._runs.append((report.nodeid, [Reading(**each) for each in report.hilt_readings]))
                self._unused += [(report.nodeid, (engine, test)) for engine, test in report.hilt_unused]
                self._out_of_step += [report.nodeid] if report.hilt_left_out else []

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        judge = self._judge
        if session.config.getoption("collectonly"):
            return
        gone = self._gone(session)
        if not judge.updating:
            self._compare(session, set() if self._pruning else gone)
        if judge.updating or self._pruning:
            self._write(session, gone if self._pruning else set())
        if gone and not self._pruning:
            self._lines.append(
                (f"no such test, so --hilt-prune-baseline would remove: {some_of(gone)}", True)
            )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("hilt baseline")
            terminalreporter.line(printable(self._judge.path))
        for line, is_warning in self._lines:
            terminalreporter.line(printable(f"  {line}"), yellow=is_warning)

    def _compare(self, session: pytest.Session, gone: set[str]) -> None:
        judge, readings = self._judge, [each for _, run in self._runs for each in run]
        tally, gaps = describe_comparison(judge.baseline, readings, judge.thresholds)
        if self._out_of_step:
            gaps.append(
                f"checks after a subtest that did not pass not compared: {some_of(self._out_of_step)}"
            )
        # A run whose tests of hilt's were all deselected or skipped had nothing to compare.
        is_all_gone = bool(gone) and all(tests.keys() <= gone for tests in judge.baseline.values())
        # The fixture's checks tell if the file is for this --target. It may have none of `connect`'s yet.
        has_connect = any(key != owner(key) for tests in judge.baseline.values() for key in tests)
        readings = [each for each in readings if each.test == owner(each.test)] or readings * has_connect
        if (readings or is_all_gone) and not any(each.matches(judge.baseline) for each in readings):
            engines = ", ".join(judge.baseline) or "no engine"
            gaps.insert(0, verdict := f"NOTHING WAS COMPARED; the file has figures for: {engines}")
            gaps.insert(1, "a baseline that matches no check fails the run")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
            if recorder := session.config.pluginmanager.get_plugin("hilt-report"):
                recorder.note(f"The baseline {judge.path}: {verdict}")
        self._lines += [(tally, False), *((gap, True) for gap in gaps)]
        if gaps:
            self._lines.append(("--hilt-update-baseline records a run's figures", True))

    def _write(self, session: pytest.Session, gone: set[str]) -> None:
        judge = self._judge
        runs = [run for test, run in self._runs if judge.updating and test not in self._failed]
        unused = {entry for test, entry in self._unused if judge.updating and test not in self._failed}
        try:
            change = file.update(
                Path(judge.path), lambda now: updated(now, runs, gone, judge.thresholds, unused)
            )
        except ConfigError as error:
            self._lines.append((f"NOT UPDATED: {error}", True))
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
            return
        self._lines.append((describe_update(*change), False))
        if judge.updating and self._failed:
            self._lines.append((f"no figures taken from tests that failed: {some_of(self._failed)}", True))

    def _gone(self, session: pytest.Session) -> set[str]:
        """The tests whose file no longer exists, or was collected whole without them."""
        config, collected = session.config, self._judge.collected
        is_partial = (
            any("::" in argument for argument in config.args)
            or config.getoption("lf", False)
            or session.exitstatus == pytest.ExitCode.INTERRUPTED
        )
        whole = set() if is_partial else {_file_of(test) for test in collected}
        return {
            test
            for tests in self._judge.baseline.values()
            for test in tests
            if owner(test) not in collected
            if _file_of(test) in whole or not (config.rootpath / _file_of(test)).exists()
        }
