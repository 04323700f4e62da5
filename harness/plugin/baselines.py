"""--hilt-baseline: each test is compared where it runs, and only the controller touches the file."""

from collections.abc import Generator
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import pytest

from hilt.passes.errors import ConfigError

from ..baseline import file
from ..baseline.figures import Thresholds, figures_of, regressions
from ..baseline.file import Baseline
from ..baseline.keys import engine_key, name_key
from ..baseline.tally import Reading, describe_comparison, describe_update, some_of, updated
from ..errors import Regression
from ..text import encodable
from .fixture import TARGET
from .ran import activities_of, devices_behind, planned_target
from .settings import add_number, add_setting, add_switch, number_setting, path_setting, switch_setting

_SWITCHES = {
    "hilt_update_baseline": "write the figures of the tests that pass to the baseline, and compare none",
    "hilt_prune_baseline": "remove the baseline's entries of tests that no longer exist",
}
_THRESHOLDS = {
    "hilt_max_sqnr_drop": ("DB", "how far SQNR may fall below the baseline"),
    "hilt_max_cycles_growth": ("PERCENT", "how far cycles may rise above the baseline"),
    "hilt_max_memory_growth": ("PERCENT", "how far SRAM and flash may rise above the baseline"),
}
"""In the order of the fields of `Thresholds`."""

_READINGS = pytest.StashKey[list[Reading]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_setting(parser, "hilt_baseline", "FILE", "the SQNR, cycles, SRAM and flash to hold each test to")
    for key, purpose in _SWITCHES.items():
        add_switch(parser, key, purpose)
    for (key, (unit, purpose)), default in zip(_THRESHOLDS.items(), astuple(Thresholds()), strict=True):
        add_number(parser, key, unit, purpose, default)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        if parcel := config.workerinput.get("hilt_baseline"):
            config.pluginmanager.register(_Judge(**parcel), "hilt-baseline-judge")
        return
    path = path_setting(config, "hilt_baseline")
    updating, pruning = (switch_setting(config, key) for key in _SWITCHES)
    if path is None and (updating or pruning):
        raise pytest.UsageError("hilt: there is no baseline to change; name it with --hilt-baseline=FILE")
    if path is None or config.getoption("help", False):
        return
    limits = [number_setting(config, key) for key in _THRESHOLDS]
    try:
        baseline = file.read(path, may_be_missing=updating)
        if updating or pruning:
            file.require_writable(path)
    except ConfigError as error:
        raise pytest.UsageError(f"hilt: {error}") from None
    judge = _Judge(str(path), baseline, limits, updating)
    config.pluginmanager.register(judge, "hilt-baseline-judge")
    config.pluginmanager.register(_Keeper(judge, pruning), "hilt-baseline-keeper")


def _test_key(item: pytest.Item) -> str:
    target = planned_target(item)
    name = name_key(item.name, target.given) if target else item.name
    return encodable(f"{item.parent.nodeid}::{name}" if item.parent else name)


def _file_of(test: str) -> str:
    return test.partition("::")[0]


class _Judge:
    """In each process that collects and runs tests. Its arguments are plain, to travel to workers."""

    def __init__(self, path: str, baseline: Baseline, limits: list[float], updating: bool) -> None:
        self.path, self.baseline, self.updating = path, baseline, updating
        self.thresholds = Thresholds(*limits)
        self.collected: set[str] = set()
        """Before -k and the like deselect any."""

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """A pytest-xdist worker on another machine may have neither the baseline nor the ini file."""
        node.workerinput["hilt_baseline"] = {
            "path": self.path,
            "baseline": self.baseline,
            "limits": list(astuple(self.thresholds)),
            "updating": self.updating,
        }

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.collected.add(_test_key(item))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:  # its tests may well exist
            inside = f"{report.nodeid}::"
            self.collected |= {t for tests in self.baseline.values() for t in tests if t.startswith(inside)}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["hilt_collected"] = sorted(self.collected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.collected.update(getattr(node, "workeroutput", {}).get("hilt_collected", ()))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Reached only if the test raised nothing. A wrapper would be in the traceback of every failure."""
        if TARGET not in item.stash:
            return
        checks = [each for each in activities_of(item) if each.outcome == "passed"]
        engines = [engine_key(devices_behind(each, item.stash[TARGET])[0]) for each in checks]
        readings = item.stash[_READINGS] = [
            Reading(engine, _test_key(item), index, figures_of(check))
            for index, (engine, check) in enumerate(zip(engines, checks, strict=True))
        ]
        if not self.updating and (message := self._regressions(readings)):
            raise Regression(message)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and isinstance(call.excinfo.value, Regression) and report.failed:
            # No line of the test raised it, so the traceback is all pytest's.
            sections = getattr(report.longrepr, "sections", [])
            report.longrepr = call.excinfo.getrepr(style="value", chain=False)
            report.longrepr.sections += sections
        if call.when == "teardown" and _READINGS in item.stash:
            report.__dict__["hilt_readings"] = [asdict(each) for each in item.stash[_READINGS]]
            del item.stash[_READINGS]
        return report

    def _regressions(self, readings: list[Reading]) -> str | None:
        lines = [
            f"  check {each.index + 1} of {len(readings)}: {line}" if len(readings) > 1 else f"  {line}"
            for each in readings
            for line in regressions(each.find_in(self.baseline), each.figures, self.thresholds)
        ]
        if not lines:
            return None
        engines = ", ".join(dict.fromkeys(each.engine for each in readings))
        cure = f"If that is intended, run again with --hilt-update-baseline, and commit {self.path}."
        return "\n".join([f"worse than the baseline on {engines}", *lines, cure])


class _Keeper:
    """In the controller: gathers the readings, changes the file and reports."""

    def __init__(self, judge: _Judge, pruning: bool) -> None:
        self._judge, self._pruning = judge, pruning
        self._runs: list[tuple[str, list[Reading]]] = []
        self._failed: set[str] = set()
        self._lines: list[tuple[str, bool]] = []
        """Each with whether it is a warning."""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed or hasattr(report, "wasxfail"):
            self._failed.add(report.nodeid)
        if fields := getattr(report, "hilt_readings", None):
            self._runs.append((report.nodeid, [Reading(**each) for each in fields]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        judge = self._judge
        if session.config.getoption("collectonly"):
            return
        gone = self._gone(session)
        if not judge.updating:
            readings = [each for _, run in self._runs for each in run]
            tally, gaps = describe_comparison(judge.baseline, readings, judge.thresholds)
            self._lines += [(tally, False), *((gap, True) for gap in gaps)]
            if gaps:
                self._lines.append(("--hilt-update-baseline records a run's figures", True))
        if judge.updating or self._pruning:
            self._write(session, gone if self._pruning else set())
        if gone and not self._pruning:
            self._lines.append(
                (f"no such test, so --hilt-prune-baseline would remove: {some_of(gone)}", True)
            )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("hilt baseline")
            terminalreporter.line(self._judge.path)
        for line, is_warning in self._lines:
            terminalreporter.line(f"  {line}", yellow=is_warning)

    def _write(self, session: pytest.Session, gone: set[str]) -> None:
        judge = self._judge
        runs = [run for test, run in self._runs if judge.updating and test not in self._failed]
        try:
            change = file.update(Path(judge.path), lambda now: updated(now, runs, gone, judge.thresholds))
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
            for test in tests.keys() - collected
            if _file_of(test) in whole or not (config.rootpath / _file_of(test)).exists()
        }
