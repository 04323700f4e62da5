"""What a test has run, through the fixture or through `connect`, and what that adds to its reports."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Literal, NamedTuple

import pytest

from hilt.passes.base.errors import HiltError
from hilt.targets.engine import DeviceSpec, Engine
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.registry import TargetSpec

from .. import records
from ..errors import failure_of
from ..records import CheckRecord, Listener
from ..report.profiles import Profiles
from ..report.results import describe_target
from ..text import printable
from ..triage import DEFAULT_SECONDS
from .settings import add_number, number_setting
from .targets import ROSTER
from .tracebacks import hide_own_frames


class Call(NamedTuple):
    record: CheckRecord
    target: TargetSpec
    devices: Sequence[DeviceSpec]
    """The one that ran it, or else all that may have."""

    is_in_body: bool
    is_connected: bool
    """Whether the target is one from `connect`, and not the fixture's."""


TARGET = pytest.StashKey[TargetSpec]()
"""On a test: the fixture's target, from before it is opened, or else the first that the test used."""

IS_REPORTED = pytest.StashKey[bool]()
IS_RECORDED = pytest.StashKey[bool]()
"""Whether there is a report, and whether there is a report or a history."""

_PROFILES = pytest.StashKey[Profiles | None]()
_CALLS = pytest.StashKey[list[Call]]()
_UNREPORTED = pytest.StashKey[list[tuple[str, object, object]]]()
_WATCHED = pytest.StashKey[dict[Engine, tuple[TargetSpec, Roster]]]()
_PHASE = pytest.StashKey[Literal["setup", "body", "returned"]]()
_TRIAGE_SECONDS = pytest.StashKey[float]()


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "the time for finding the cause of each mismatch; 0 for none"
    add_number(parser, "hilt_triage_seconds", "SECONDS", purpose, DEFAULT_SECONDS)


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_TRIAGE_SECONDS] = number_setting(config, "hilt_triage_seconds")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    listeners = records.listeners
    hear_layers = partial(_hear_layers, item) if item.config.stash.get(IS_REPORTED, False) else None
    seconds, is_recorded = item.config.stash[_TRIAGE_SECONDS], item.config.stash.get(IS_RECORDED, False)
    listeners.append(Listener(partial(_hear, item), seconds, hear_layers, is_recorded))
    try:
        return (yield)
    finally:
        listeners.pop()
        calls_of(item).clear()  # pytest keeps every item until the run ends
        item.stash[_PROFILES] = None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """A test may be run again."""
    item.stash[_CALLS], item.stash[_PHASE] = [], "setup"


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Reached only if the test raised nothing."""
    item.stash[_PHASE] = "returned"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if call.excinfo and isinstance(call.excinfo.value, HiltError) and not item.config.getoption("fulltrace"):
        hide_own_frames(call.excinfo)
    report = yield
    if call.when == "setup":
        item.stash[_PHASE] = "body"
    if _WATCHED not in item.stash:
        return report
    failure, incidents = failure_of(call.excinfo.value) if call.excinfo else None, []
    for engine, (spec, roster) in item.stash[_WATCHED].items():
        if log := (failure.log if failure and failure.target is spec else "") + engine.take_log():
            source = spec.name if spec.others else spec.label
            report.sections.append((f"Captured log of {source} {call.when}", printable(log)))
        incidents += roster.incidents
        roster.incidents.clear()
    # An attribute of the report is what travels from a pytest-xdist worker to the controller.
    if incidents:
        faults = printable("\n".join(map(str, incidents)))
        report.sections.append((f"Captured faults of the lab {call.when}", faults))
        report.__dict__["hilt_incidents"] = [asdict(incident) for incident in incidents]
        properties = [(f"hilt_{incident.kind}", str(incident)) for incident in incidents]
        item.user_properties += properties
        report.user_properties += properties
    report.__dict__["hilt_checks"], item.stash[_UNREPORTED] = item.stash.get(_UNREPORTED, []), []
    if call.when == "teardown":
        del item.stash[_WATCHED]
    return report


def watch(item: pytest.Item, spec: TargetSpec, engine: Engine, roster: Roster) -> None:
    """The engine's log and the roster's incidents then go into the test's reports."""
    item.stash.setdefault(TARGET, spec)
    item.stash.setdefault(_WATCHED, {})[engine] = spec, roster


def _hear(item: pytest.Item, spec: TargetSpec, engine: Engine, roster: Roster, record: CheckRecord) -> None:
    watch(item, spec, engine, roster)
    ran_on = engine.spec if spec.others else spec  # a pool goes by the member that has just run, if one has
    devices = spec.members if ran_on is spec else [ran_on]
    is_connected = roster is not item.config.stash[ROSTER]
    calls_of(item).append(Call(record, spec, devices, item.stash.get(_PHASE, None) == "body", is_connected))
    where, connected = f"{ran_on.name} ({ran_on.description})", is_connected and describe_target(spec)
    item.stash.setdefault(_UNREPORTED, []).append((where, asdict(record), connected))


def _hear_layers(
    item: pytest.Item, record: CheckRecord, program: Hashable, layers: Callable[[], Sequence[Any]]
) -> None:
    profiles = item.stash[_PROFILES] = item.stash.get(_PROFILES, None) or Profiles()
    profiles.add(record, program, layers)


def take_profiles(item: pytest.Item) -> list[str]:
    profiles = item.stash.get(_PROFILES, None)
    return profiles.take() if profiles else []


def has_returned(item: pytest.Item) -> bool:
    """Until then, a call that is reported is a subtest's, or that of a test that raised."""
    return item.stash.get(_PHASE, None) == "returned"


def calls_of(item: pytest.Item) -> list[Call]:
    """Those of its fixtures too."""
    return item.stash.setdefault(_CALLS, [])


def planned_target(item: pytest.Item) -> TargetSpec | None:
    """Known from collection on. None for a test that does not name the fixture."""
    target: TargetSpec | None = (
        item.callspec.params.get("_hilt_target") if hasattr(item, "callspec") else None
    )
    return target
