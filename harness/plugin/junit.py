"""What hilt adds to the file that --junitxml writes: figures, attempts that failed, and the lab's errors."""

from collections.abc import Generator, Iterator, Sequence
from copy import copy
from typing import Any

import pytest

from hilt.targets.errors import DeviceError

from ..errors import failure_of
from ..records import CheckRecord
from ..report.results import is_rerun
from .records import TARGET, calls_of

_MAX_CHECKS_LISTED = 20
_SUMMED = ("cycles", "estimated_cycles")
_LARGEST = ("sram_bytes", "flash_bytes")
_SCORES = {"score": "device", "source_score": "source", "agreement": "agreement"}

_BLAME = pytest.StashKey[dict[str, str]]()


def pytest_sessionstart(session: pytest.Session) -> None:
    plugins = session.config.pluginmanager
    # pytest has no hook for this. The file's writer is there only with --junitxml, and in no worker.
    key = getattr(plugins.get_plugin("junitxml"), "xml_key", None)
    if key and (writer := session.config.stash.get(key, None)):
        plugins.register(_Reruns(writer), "hilt-junit-reruns")
        plugins.register(_LabFaults(writer), "hilt-junit-lab-faults")


class _LabFaults:
    """pytest writes whatever a test's body raises as a failure, but a DeviceError is no verdict."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.when == "call" and getattr(report, "hilt_is_lab_fault", False):
            for element in [
                each for each in self._writer.node_reporter(report).nodes if each.tag == "failure"
            ][-1:]:
                element.tag = "error"
                self._writer.stats["failure"] -= 1
                self._writer.stats["error"] += 1


class _Reruns:
    """pytest knows no outcome "rerun", and writes such an attempt as a test case that passed."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._failed: dict[tuple[str, object], str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        attempt = report.nodeid, getattr(report, "node", None)
        if report.when == "setup":
            self._failed.pop(attempt, None)
        if is_rerun(report) and "hilt_engine" in dict(report.user_properties):
            self._failed.setdefault(attempt, report.longreprtext)
        if report.when == "teardown" and attempt in self._failed:
            skipped = copy(report)
            skipped.outcome, skipped.when, skipped.duration = "skipped", "call", 0
            path, line, _ = report.location
            skipped.longrepr = path, line or 0, f"failed, and was run again\n{self._failed.pop(attempt)}"
            self._writer.pytest_runtest_logreport(skipped)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and isinstance(call.excinfo.value, DeviceError):
        report.__dict__["hilt_is_lab_fault"] = True
    if TARGET not in item.stash:
        return report
    if call.when == "setup":
        item.stash[_BLAME] = {}
    if call.excinfo and (failure := failure_of(call.excinfo.value)):
        found = failure.diagnosis
        layer = str(found.layer) if found.layer else ""
        item.stash[_BLAME] = {"stage": found.stage, "pass": found.pass_name or "", "layer": layer}
    # pytest reads them from the teardown's report, and from the call's too if both fail.
    properties = dict(
        _properties(item.stash[TARGET].name, [each.record for each in calls_of(item)])
    ) | item.stash.get(_BLAME, {})
    report.user_properties += [(f"hilt_{name}", value) for name, value in properties.items() if value]
    return report


def _properties(target: str, records: Sequence[CheckRecord]) -> Iterator[tuple[str, str]]:
    """No name comes twice, since most readers of JUnit XML keep one value for each."""
    yield "engine", ", ".join(engines := dict.fromkeys(each.engine for each in records)) or target
    yield "device", ", ".join(dict.fromkeys(each.device for each in records if each.device))
    checks = [each for each in records if each.outcome in ("passed", "mismatched")]
    yield "checks", str(len(checks))
    yield from _figures(checks)
    for number, check in enumerate(checks[:_MAX_CHECKS_LISTED] if len(checks) > 1 else (), 1):
        yield f"check{number}_engine", check.engine if len(engines) > 1 else ""
        yield from ((f"check{number}_{name}", value) for name, value in _figures([check]))


def _figures(checks: Sequence[CheckRecord]) -> Iterator[tuple[str, str]]:
    if steps := [each.max_steps for each in checks if each.max_steps is not None]:
        yield "max_steps", str(max(steps))
    if ratios := [each.sqnr_db for each in checks if each.sqnr_db is not None]:
        yield "sqnr_db", f"{min(ratios):.2f}"
    if len(scores := [each.score for each in checks if each.score]) == 1:  # several have no common figure
        yield from ((name, str(scores[0][name])) for name in ("metric", "samples"))
        for name, key in _SCORES.items():
            yield name, "" if scores[0][key] is None else f"{scores[0][key]:.6g}"
    if any(each.calibrated_on_inputs for each in checks):
        yield "calibrated_on_inputs", "true"
    for name in (*_SUMMED, *_LARGEST):
        if checks and all(name in each.metrics for each in checks):  # a sum over some would mislead
            combine = sum if name in _SUMMED else max
            yield name, str(round(combine([each.metrics[name] for each in checks])))
