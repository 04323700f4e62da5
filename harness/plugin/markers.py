"""`hilt_platforms`, for the targets that a test applies to, and `hilt_xfail`, for known failures."""

import re
import sys
from collections.abc import Generator, Sequence
from functools import partial
from itertools import product

import pytest

from hilt.passes.base.errors import ConfigError
from hilt.targets.engine import DeviceSpec

from ..target_patterns import matches, require_known
from ..text import printable
from ..triage.known_failure import KnownFailure, refuse_misspelt, stage_of
from .records import TARGET, calls_of, has_returned, planned_target
from .targets import device_names, targets_of

_PLATFORMS = "hilt_platforms(*targets)"
_XFAIL = "hilt_xfail(*targets, stage, reason)"

_KNOWN = pytest.StashKey[list[KnownFailure]]()
_CUT_SHORT = pytest.StashKey[list[str | None]]()
"""For each subtest that did not pass: the reason for a known failure, "" for a skip, or None."""

_RAN_ON = "_hilt_devices"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_PLATFORMS}: skip the test on hilt's other targets")
    config.addinivalue_line(
        "markers", f"{_XFAIL}: on these targets, or on all, the test must fail, and at this stage"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs before pytest reads the skip markers, so a wrong marker shows on every target."""
    try:
        lists = [_platforms(mark, item.config) for mark in item.iter_markers("hilt_platforms")]
        if known := [_known_failure(mark, item) for mark in item.iter_markers("hilt_xfail")]:
            item.stash[_KNOWN], item.stash[_CUT_SHORT] = known, []
    except ConfigError as error:
        raise pytest.fail.Exception(f"wrong hilt marker: {error}", pytrace=False) from None
    for patterns in lists:
        if reason := _reason_to_skip(item, patterns):
            if not item.config.pluginmanager.has_plugin("skipping"):  # which reads the marker
                pytest.skip(reason)
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and (calls := calls_of(item)):  # a shared fixture raises it again in later tests
        vars(call.excinfo.value).setdefault(_RAN_ON, calls[-1].devices)
    if _KNOWN not in item.stash or item.config.getoption("runxfail", False):
        return report
    if call.excinfo and report.failed and call.when != "teardown":
        _judge_failure(item, report, call.excinfo.value)
    if call.when == "call" and has_returned(item) and report.passed and TARGET in item.stash:
        _judge_pass(item, report)
    elif call.when == "call" and not report.passed:
        item.stash[_CUT_SHORT].append(getattr(report, "wasxfail", "" if report.skipped else None))
    return report


def _judge_failure(item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
    devices = vars(error).get(_RAN_ON, item.stash[TARGET].members if TARGET in item.stash else ())
    known = [each for each in item.stash[_KNOWN] if any(_applies(each.targets, one) for one in devices)]
    if not known:
        return
    found = stage_of(error)
    reasons = [f"{each.reason} [{each.stage}]" for each in known if found and each.covers(found)]
    reasons += [
        f"{each.reason} [{each.stage}, unconfirmed: triage could tell only {found}]"
        for each in known
        if found and each.may_be(found)
    ]
    if reasons:
        report.outcome, report.wasxfail = "skipped", printable(reasons[0])
        return
    how = f"at the stage '{found}'" if found else f"with {type(error).__name__}"
    expected = " or ".join(f"'{each.stage}' ({each.reason})" for each in known)
    note = printable(
        f"This is not the known failure: hilt_xfail expects {expected}, and the test failed {how}."
    )
    report.__dict__["hilt_xfail_note"] = note
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section("hilt_xfail", note)
    else:
        report.longrepr = f"{report.longrepr}\n{note}"


def _judge_pass(item: pytest.Item, report: pytest.TestReport) -> None:
    """In a pool, a test may pass because one of its checks went to a device that lacks the fault."""
    if subtests := item.stash[_CUT_SHORT]:
        if None not in subtests and (reason := next(filter(None, subtests), None)):
            report.outcome, report.wasxfail = "skipped", reason
            report.longrepr = "a subtest has a known failure"
        return
    calls = calls_of(item)
    targets = dict.fromkeys([item.stash[TARGET], *(each.target for each in calls)])
    for known, target in product(item.stash[_KNOWN], targets):
        devices = [one for each in calls if each.target == target for one in each.devices] or target.members
        if all(_applies(known.targets, device) for device in devices):
            report.outcome = "failed"
            report.longrepr = printable(
                f"[XPASS(strict)] passed on {target.name}, where hilt_xfail expects a failure at the stage "
                f"'{known.stage}' ({known.reason}). If that is cured, remove or narrow the marker."
            )
            return


def _reason_to_skip(item: pytest.Item, patterns: Sequence[str]) -> str | None:
    planned = planned_target(item)
    targets = [planned] if planned else targets_of(item.config)
    if any(all(_applies(patterns, device) for device in target.members) for target in targets):
        return None
    reason = f"applies to {', '.join(patterns)}, not to {', '.join(target.name for target in targets)}"
    if some := [one.device for target in targets for one in target.members if _applies(patterns, one)]:
        reason += f" as a whole pool; use --target={','.join(some)}"
    return printable(reason)


def _applies(patterns: Sequence[str], device: DeviceSpec) -> bool:
    return not patterns or any(matches(pattern, device) for pattern in patterns)


def _platforms(mark: pytest.Mark, config: pytest.Config) -> tuple[str, ...]:
    if mark.kwargs or not mark.args:
        raise ConfigError('hilt_platforms takes only targets, as in hilt_platforms("corstone", "tosa-int")')
    return _patterns(mark, config)


def _known_failure(mark: pytest.Mark, item: pytest.Item) -> KnownFailure:
    texts = {key: value.strip() if isinstance(value, str) else "" for key, value in mark.kwargs.items()}
    if texts.keys() != {"stage", "reason"} or not all(texts.values()):
        raise ConfigError(
            "hilt_xfail needs a stage and a reason, and takes no other keyword, as in "
            'hilt_xfail("corstone-300", stage="compiler", reason="Vela drops the padding")'
        )
    known = KnownFailure(_patterns(mark, item.config), texts["stage"].lower(), texts["reason"])
    refuse_misspelt(known.stage, partial(_names_code, item))
    return known


def _names_code(item: pytest.Item, name: str) -> bool:
    """Whether the test's file or a conftest.py has it outside quotes, or a loaded module defines it."""
    if any(callable(getattr(module, "__dict__", {}).get(name)) for module in list(sys.modules.values())):
        return True
    files = [item.path, *(folder / "conftest.py" for folder in item.path.parents)]
    word = re.compile(rf"""(?<!["'])\b{re.escape(name)}\b""".encode(), re.IGNORECASE)
    return any(word.search(each.read_bytes()) for each in files if each.is_file())


def _patterns(mark: pytest.Mark, config: pytest.Config) -> tuple[str, ...]:
    for pattern in mark.args:
        if not isinstance(pattern, str):
            raise ConfigError(f"{mark.name} takes each target as a string of its own, not {pattern!r}")
        require_known(pattern, lambda: device_names(config))
    return mark.args
