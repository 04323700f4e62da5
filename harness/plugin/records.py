"""What a test runs on, and all that it has run so far, for the modules that judge it."""

from collections.abc import Generator

import pytest

from hilt.targets.registry import TargetSpec

from ..records import Activity
from .fixture import ACTIVITIES

_REPORTED = pytest.StashKey[list[Activity]]()
_HAS_RETURNED = pytest.StashKey[bool]()


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Reached only if the test raised nothing."""
    item.stash[_HAS_RETURNED] = True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "setup":
        item.stash[_HAS_RETURNED] = False
    if ACTIVITIES in item.stash:
        earlier = [] if report.when == "setup" else item.stash.get(_REPORTED, [])  # a test may be run again
        latest = [Activity(**fields) for _, fields in getattr(report, "hilt_activities", ())]
        item.stash[_REPORTED] = earlier + latest
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """pytest keeps every item until the run ends."""
    result = yield
    if _REPORTED in item.stash:
        del item.stash[_REPORTED]
    return result


def has_returned(item: pytest.Item) -> bool:
    """Until then, a call that is reported is a subtest's, or that of a test that raised."""
    return item.stash.get(_HAS_RETURNED, False)


def activities_of(item: pytest.Item) -> list[Activity]:
    """Those of its fixtures too."""
    return item.stash.get(_REPORTED, []) + [activity for _, activity in item.stash.get(ACTIVITIES, [])]


def planned_target(item: pytest.Item) -> TargetSpec | None:
    """Known from collection on. None for a test that does not name the fixture."""
    target: TargetSpec | None = (
        item.callspec.params.get("_hilt_target") if hasattr(item, "callspec") else None
    )
    return target


def devices_behind(activity: Activity, target: TargetSpec) -> list[TargetSpec]:
    """The member of a pool that ran it; where that is not known, those that may have."""
    alike = [each for each in target.members if each.name == activity.engine] or list(target.members)
    # A GPU's model and driver follow its name in the lab file.
    name = activity.device.partition(":")[0]
    return [each for each in alike if each.device == name] or alike
