"""A test's figures as properties, which --junitxml writes."""

from collections.abc import Generator, Iterator, Sequence

import pytest

from ..activity import Activity
from ..errors import failure_of
from .fixture import TARGET
from .ran import activities_of

_MAX_CHECKS_LISTED = 20
_SUMMED = ("cycles", "estimated_cycles")
_LARGEST = ("sram_bytes", "flash_bytes")

_BLAME = pytest.StashKey[dict[str, str]]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if TARGET not in item.stash:
        return report
    if call.when == "setup":
        item.stash[_BLAME] = {}
    if call.excinfo and (failure := failure_of(call.excinfo.value)):
        found = failure.diagnosis
        layer = str(found.layer) if found.layer else ""
        item.stash[_BLAME] = {"stage": found.stage, "pass": found.pass_name or "", "layer": layer}
    # pytest reads them from the teardown's report, and from the call's too if both fail.
    properties = dict(_properties(item.stash[TARGET].name, activities_of(item))) | item.stash.get(_BLAME, {})
    report.user_properties += [(f"hilt_{name}", value) for name, value in properties.items() if value]
    return report


def _properties(target: str, activities: Sequence[Activity]) -> Iterator[tuple[str, str]]:
    """No name comes twice, since most readers of JUnit XML keep one value for each."""
    yield "engine", ", ".join(dict.fromkeys(each.engine for each in activities)) or target
    yield "device", ", ".join(dict.fromkeys(each.device for each in activities if each.device))
    checks = [each for each in activities if each.outcome in ("passed", "mismatched")]
    yield "checks", str(len(checks))
    yield from _figures(checks)
    for number, check in enumerate(checks[:_MAX_CHECKS_LISTED] if len(checks) > 1 else (), 1):
        yield from ((f"check{number}_{name}", value) for name, value in _figures([check]))


def _figures(checks: Sequence[Activity]) -> Iterator[tuple[str, str]]:
    if steps := [each.max_steps for each in checks if each.max_steps is not None]:
        yield "max_steps", str(max(steps))
    if ratios := [each.sqnr_db for each in checks if each.sqnr_db is not None]:
        yield "sqnr_db", f"{min(ratios):.2f}"
    for name in (*_SUMMED, *_LARGEST):
        if checks and all(name in each.metrics for each in checks):  # a sum over some would mislead
            combine = sum if name in _SUMMED else max
            yield name, str(round(combine([each.metrics[name] for each in checks])))
