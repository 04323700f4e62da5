"""The `hilt` fixture, and what it adds to a test's reports."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import pytest

from hilt.passes.base.errors import HiltError
from hilt.targets.registry import TargetSpec

from ..errors import failure_of
from ..records import Activity
from ..text import printable
from ..triage import DEFAULT_SECONDS
from .settings import add_number, number_setting
from .targets import CONNECTIONS, ROSTER, targets_of
from .tracebacks import hide_own_frames

if TYPE_CHECKING:
    from hilt.targets.engine import Engine

    from ..target import Target

TARGET = pytest.StashKey[TargetSpec]()
"""On a test, from before its device is opened: what it runs on."""

ACTIVITIES = pytest.StashKey[list[tuple[str, Activity]]]()
"""On a test: what it has run since its last report, and where."""

_OPENED: pytest.StashKey[Engine] = pytest.StashKey()
_TRIAGE_SECONDS = pytest.StashKey[float]()


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "the time for finding the cause of each mismatch; 0 for none"
    add_number(parser, "hilt_triage_seconds", "SECONDS", purpose, DEFAULT_SECONDS)


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_TRIAGE_SECONDS] = number_setting(config, "hilt_triage_seconds")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_hilt_target" in metafunc.fixturenames:
        targets = targets_of(metafunc.config)
        metafunc.parametrize("_hilt_target", targets, ids=[spec.given for spec in targets], indirect=True)


@pytest.fixture
def _hilt_target(request: pytest.FixtureRequest) -> TargetSpec:
    targets: list[TargetSpec] = [request.param] if hasattr(request, "param") else targets_of(request.config)
    if len(targets) > 1:
        pytest.fail(
            "to run on several targets, a test function must name `hilt` as an argument", pytrace=False
        )
    request.node.stash[TARGET] = targets[0]
    return targets[0]


@pytest.fixture
def hilt(request: pytest.FixtureRequest, _hilt_target: TargetSpec) -> Iterator[Target]:
    """A connected target, with `check(model, *inputs)` and `run(model, *inputs)`. See --target."""
    activities = request.node.stash.setdefault(ACTIVITIES, [])
    roster = request.config.stash[ROSTER]
    roster.purpose = request.node.nodeid
    engine = _hilt_target.open(request.config.stash[CONNECTIONS], roster)
    request.node.stash[_OPENED] = engine

    from ..target import Target  # only now, so that the worker process starts meanwhile

    def record(activity: Activity) -> None:
        ran = engine if _hilt_target.others else _hilt_target  # a pool goes by the member that has just run
        activities.append((f"{ran.name} ({ran.description})", activity))

    with Target(engine, record, request.config.stash[_TRIAGE_SECONDS], _hilt_target) as target:
        yield target


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if call.excinfo and isinstance(call.excinfo.value, HiltError) and not item.config.getoption("fulltrace"):
        hide_own_frames(call.excinfo)
    report = yield
    if _OPENED not in item.stash:
        return report
    spec, failure = item.stash[TARGET], failure_of(call.excinfo.value) if call.excinfo else None
    if log := (failure.log if failure else "") + item.stash[_OPENED].take_log():
        source = spec.name if spec.others else spec.device or spec.name
        report.sections.append((f"Captured log of {source} {call.when}", printable(log)))
    # An attribute of the report is what travels from a pytest-xdist worker to the controller.
    if incidents := item.config.stash[ROSTER].incidents:
        faults = printable("\n".join(map(str, incidents)))
        report.sections.append((f"Captured faults of the lab {call.when}", faults))
        report.__dict__["hilt_incidents"] = [asdict(incident) for incident in incidents]
        properties = [(f"hilt_{incident.kind}", str(incident)) for incident in incidents]
        item.user_properties += properties
        report.user_properties += properties
        incidents.clear()
    if activities := item.stash[ACTIVITIES]:
        report.__dict__["hilt_activities"] = [(where, asdict(activity)) for where, activity in activities]
        activities.clear()
    if call.when == "teardown":
        del item.stash[_OPENED]
    return report
