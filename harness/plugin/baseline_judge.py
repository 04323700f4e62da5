"""Holds each test to its entry of the baseline, in the process that runs it."""

from collections.abc import Generator
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import pytest

from hilt.targets.engine import DeviceSpec

from ..baseline.figures import Thresholds, figures_of, regressions
from ..baseline.file import Baseline
from ..baseline.keys import engine_key, name_key
from ..baseline.tally import Reading
from ..errors import Regression
from ..records import CheckRecord
from ..text import counted, encodable
from .records import TARGET, calls_of, has_returned, planned_target
from .targets import targets_of


@dataclass
class _Attempt:
    has_passed: bool = False
    """Whether the test's own call has."""

    in_step: int | None = None
    """The number of checks before a subtest that did not pass. Later ones may not be in their places."""

    readings: list[Reading] = field(default_factory=list)
    left_out: int = 0
    unused: list[tuple[str, str]] = field(default_factory=list)
    """For a test that passed without a check, the engine and name of each of its entries."""


_ATTEMPT = pytest.StashKey[_Attempt]()


def _test_key(item: pytest.Item) -> str:
    target = planned_target(item)
    name = name_key(item.name, target.requested) if target else item.name
    return encodable(f"{item.parent.nodeid}::{name}" if item.parent else name)


def _checks_of(item: pytest.Item) -> list[tuple[CheckRecord, DeviceSpec]]:
    return [(record, devices[0]) for record, devices in calls_of(item) if record.outcome == "passed"]


def _readings_of(item: pytest.Item) -> list[Reading]:
    test = _test_key(item)
    return [
        Reading(engine_key(device), test, index, figures_of(check))
        for index, (check, device) in enumerate(_checks_of(item))
    ]


class Judge:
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
        attempt, readings = item.stash[_ATTEMPT], _readings_of(item)
        attempt.readings = readings[: attempt.in_step]
        self._require_no_worse(attempt.readings, len(readings))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """A fixture may check in its teardown, so only now are the test's checks all there."""
        attempt = item.stash.get(_ATTEMPT, None)
        if not (attempt and attempt.has_passed):
            return
        readings, compared = _readings_of(item), len(attempt.readings)
        entries = self._entries(item, readings)
        short = {} if self.updating else {key: size for key, size in entries.items() if size > len(readings)}
        attempt.unused = [] if readings else [(engine, _test_key(item)) for engine in entries]
        if short and attempt.in_step is not None:
            attempt.left_out = len(readings) - compared
            return
        attempt.readings = readings
        if short:
            made = f"the test made {counted(len(readings), 'check')}, and its entry has {max(short.values())}"
            raise self._regression(f"fewer checks than the baseline on {', '.join(short)}", [made])
        self._require_no_worse(readings[compared:], len(readings))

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
        attempt = item.stash.setdefault(_ATTEMPT, _Attempt())
        if call.when == "call" and has_returned(item):
            attempt.has_passed = report.passed and not hasattr(report, "wasxfail")
        elif call.when == "call" and not report.passed and attempt.in_step is None:
            attempt.in_step = len(_checks_of(item))
        elif call.when == "teardown":
            if attempt.readings or attempt.unused or attempt.left_out:
                report.__dict__["hilt_readings"] = [asdict(each) for each in attempt.readings]
                report.__dict__.update(hilt_unused=attempt.unused, hilt_left_out=attempt.left_out)
            del item.stash[_ATTEMPT]
        return report

    def _entries(self, item: pytest.Item, readings: list[Reading]) -> dict[str, int]:
        """The length of the test's entry on each engine that ran it, or that would have."""
        test = _test_key(item)
        sizes = {engine: len(tests[test]) for engine, tests in self.baseline.items() if test in tests}
        engines = {each.engine for each in readings}
        if sizes and not engines:
            targets = [item.stash[TARGET]] if TARGET in item.stash else targets_of(item.config)
            engines = {engine_key(member) for target in targets for member in target.members}
        return {engine: size for engine, size in sizes.items() if engine in engines}

    def _require_no_worse(self, readings: list[Reading], total: int) -> None:
        lines = [
            f"check {each.index + 1} of {total}: {line}" if total > 1 else line
            for each in readings
            for line in regressions(each.find_in(self.baseline), each.figures, self.thresholds)
        ]
        if lines and not self.updating:
            engines = ", ".join(dict.fromkeys(each.engine for each in readings))
            raise self._regression(f"worse than the baseline on {engines}", lines)

    def _regression(self, title: str, lines: list[str]) -> Regression:
        cure = f"If that is intended, run again with --hilt-update-baseline, and commit {self.path}."
        return Regression("\n".join([title, *(f"  {line}" for line in lines), cure]))
