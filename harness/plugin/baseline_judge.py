"""Holds each test to its entry of the baseline, in the process that runs it."""

from collections import Counter
from collections.abc import Generator
from dataclasses import asdict, astuple, dataclass, field
from itertools import count
from typing import Any

import pytest

from ..baseline.figures import Thresholds, figures_of, regressions
from ..baseline.file import Baseline
from ..baseline.keys import engine_key, name_key
from ..baseline.tally import Reading, owner
from ..errors import Regression
from ..text import counted, encodable
from .records import calls_of, has_returned, planned_target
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


def _connect_key(item: pytest.Item) -> str:
    target = planned_target(item)
    return f"{_test_key(item)} (connect{f' beside {engine_key(target)}' if target else ''})"


def _readings_of(item: pytest.Item) -> list[Reading]:
    """A fixture that connects may be shared, and then checks with whichever test comes first or last."""
    keys = [(_test_key(item), count()), (_connect_key(item), count())]
    readings = []
    for call in calls_of(item):
        if call.record.outcome == "passed" and (call.is_in_body or not call.is_connected):
            key, places = keys[call.is_connected]
            readings.append(Reading(engine_key(call.devices[0]), key, next(places), figures_of(call.record)))
    return readings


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
            self.collected |= {
                owner(t) for tests in self.baseline.values() for t in tests if t.startswith(inside)
            }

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
        self._require_no_worse(readings, 0, attempt.in_step)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """A fixture may check in its teardown, so only now are the test's checks all there."""
        attempt = item.stash.get(_ATTEMPT, None)
        if not (attempt and attempt.has_passed):
            return
        readings, compared = _readings_of(item), len(attempt.readings)
        made, entries = Counter(each.test for each in readings), self._entries(item, readings)
        short = (
            [] if self.updating else [(*key, size) for key, size in entries.items() if size > made[key[1]]]
        )
        attempt.unused = [(engine, key) for engine, key in entries if not made[key]]
        if short and attempt.in_step is not None:
            attempt.left_out = len(readings) - compared
            return
        attempt.readings = readings
        if short:
            engine, key, size = short[0]
            checks = counted(made[key], "check") + " through `connect`" * (key != owner(key))
            line = f"the test made {checks}, and its entry has {size}"
            raise self._regression(f"fewer checks than the baseline on {engine}", [line])
        self._require_no_worse(readings, compared)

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
            attempt.in_step = len(_readings_of(item))
        elif call.when == "teardown":
            if attempt.readings or attempt.unused or attempt.left_out:
                report.__dict__["hilt_readings"] = [asdict(each) for each in attempt.readings]
                report.__dict__.update(hilt_unused=attempt.unused, hilt_left_out=attempt.left_out)
            del item.stash[_ATTEMPT]
        return report

    def _entries(self, item: pytest.Item, readings: list[Reading]) -> dict[tuple[str, str], int]:
        """By engine and key, the length of the test's entries on each engine that ran it, or would have."""
        sizes: dict[tuple[str, str], int] = {}
        for key in (_test_key(item), _connect_key(item)):
            listed = [engine for engine, tests in self.baseline.items() if key in tests]
            engines = {each.engine for each in readings if each.test == key}
            if listed and not engines and key == owner(key):
                targets = [target] if (target := planned_target(item)) else targets_of(item.config)
                engines = {engine_key(member) for target in targets for member in target.members}
            sizes |= {(e, key): len(self.baseline[e][key]) for e in listed if e in (engines or listed)}
        return sizes

    def _require_no_worse(self, readings: list[Reading], start: int, stop: int | None = None) -> None:
        worse = [
            (each.engine, f"check {number} of {len(readings)}: {line}" if readings[1:] else line)
            for number, each in enumerate(readings[start:stop], start + 1)
            for line in regressions(each.find_in(self.baseline), each.figures, self.thresholds)
        ]
        if worse and not self.updating:
            raise self._regression(
                f"worse than the baseline on {', '.join(dict(worse))}", [e for _, e in worse]
            )

    def _regression(self, title: str, lines: list[str]) -> Regression:
        cure = f"If that is intended, run again with --hilt-update-baseline, and commit {self.path}."
        return Regression("\n".join([title, *(f"  {line}" for line in lines), cure]))
