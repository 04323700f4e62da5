"""One test's entry in the report, put together from pytest's reports of its phases."""

import json
import os
import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pytest

from hilt.passes.base.errors import HiltError, UnsupportedModel
from hilt.targets.errors import DeviceError
from hilt.targets.registry import TargetSpec

from ..errors import Mismatch, Regression, failure_of
from .plain import encode, excerpt

_KINDS = {
    Regression: "regression",
    Mismatch: "mismatch",
    DeviceError: "lab",
    UnsupportedModel: "unsupported",
    HiltError: "error",
}
_CRASH_PHASE = "???"
"""Of the report that pytest-xdist makes up for a worker that died."""


def describe_target(spec: TargetSpec) -> dict[str, str]:
    return {"name": spec.requested, "engine": spec.name, "description": spec.description}


def describe_error(excinfo: pytest.ExceptionInfo[BaseException]) -> str:
    """What only the exception can tell, as JSON, for the way from a pytest-xdist worker."""
    error = excinfo.value
    facts: dict[str, object] = {"message": excerpt(excinfo.exconly(tryshort=True))}
    if kind := next((kind for base, kind in _KINDS.items() if isinstance(error, base)), None):
        facts |= {"kind": kind, "message": excerpt(f"{type(error).__name__}: {error}")}
    if failure := failure_of(error):
        facts |= {"model": failure.model, "device": failure.device, "diagnosis": asdict(failure.diagnosis)}
    return encode(facts).decode()


@dataclass
class Result:
    id: str
    test: str
    target: str
    ended: bool = False
    seconds: float = 0.0
    reason: str = ""
    checks: list[dict[str, Any]] = field(default_factory=list)
    problems: list[dict[str, Any]] = field(default_factory=list)
    incidents: list[dict[str, str]] = field(default_factory=list)
    profiles: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    reruns: list[dict[str, Any]] = field(default_factory=list)
    """The earlier attempts, which failed. `checks` and `problems` are the last attempt's."""

    history: dict[str, Any] | None = None
    """What earlier runs say of it, once it is settled."""

    _verdict: str = "unfinished"
    """The outcome, failures apart."""

    _awaits_rerun: bool = False

    @property
    def awaits_rerun(self) -> bool:
        return self._awaits_rerun

    def add(self, report: pytest.TestReport | pytest.CollectReport, folder: Path) -> None:
        """`folder` is the report's, from which bundles are linked."""
        # pytest-rerunfailures holds back an attempt's own reports, so a subtest's may come first.
        if self._awaits_rerun and (report.when in ("setup", _CRASH_PHASE) or is_subtest(report)):
            self.reruns.append({"outcome": self.outcome, "checks": self.checks, "problems": self.problems})
            self.checks, self.problems, self.warnings = [], [], []
            self._verdict, self._awaits_rerun = "unfinished", False
        self._awaits_rerun |= is_rerun(report)
        self.checks += [record for _, record, _ in getattr(report, "hilt_checks", ())]
        profiles = map(json.loads, getattr(report, "hilt_profiles", ()))
        self.profiles += [each for each in profiles if each not in self.profiles]  # a rerun has them again
        self.incidents += [
            each | {"reason": excerpt(each["reason"])} for each in getattr(report, "hilt_incidents", ())
        ]
        is_known = hasattr(report, "wasxfail")
        if report.failed or (report.skipped and is_known) or (is_rerun(report) and report.longrepr):
            self.problems.append(_problem(report, folder))
        if self.problems or self.incidents:
            self.logs |= {title: excerpt(text) for title, text in report.sections}
        if is_subtest(report):
            return
        self.seconds += getattr(report, "duration", 0.0)
        self.ended = report.when not in ("setup", "call") and not self._awaits_rerun
        if is_known:
            self.reason = excerpt(report.wasxfail)
        if report.skipped:
            self._verdict = "known" if is_known else "skipped"
            if not is_known and isinstance(report.longrepr, tuple):
                self.reason = excerpt(report.longrepr[2].removeprefix("Skipped: "))
        elif report.when == "call" and report.passed:
            self._verdict = "passed"

    @property
    def outcome(self) -> str:
        if kinds := [problem["kind"] for problem in self.problems]:
            return str(next((kind for kind in kinds if kind != "known"), "known"))
        if self._verdict != "passed":
            return self._verdict
        if self.reruns:
            return "flaky"
        if self.target and not any(check["compared_with"] for check in self.checks):
            return "uncompared"
        return "weak" if self.warnings else "passed"

    def plain(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"outcome": self.outcome, **fields, "seconds": round(self.seconds, 3)}

    def encoded(self) -> bytes:
        return encode(self.plain())


def is_subtest(report: pytest.TestReport | pytest.CollectReport) -> bool:
    return hasattr(report, "context")


def is_rerun(report: pytest.TestReport | pytest.CollectReport) -> bool:
    """Whether it failed, and pytest-rerunfailures will run the test again."""
    return str(report.outcome) == "rerun"


def _problem(report: pytest.TestReport | pytest.CollectReport, folder: Path) -> dict[str, Any]:
    text = excerpt(report.longreprtext)
    kind = {"call": "failed", _CRASH_PHASE: "crashed"}.get(report.when or "", "error")
    problem = {
        "kind": kind,
        "when": "" if kind == "crashed" else report.when,
        "message": text,
        "traceback": text,
        **json.loads(getattr(report, "hilt_error", "{}")),
    }
    if note := getattr(report, "hilt_xfail_note", None):
        problem["message"] += f"\nhilt_xfail: {excerpt(note)}"
    if report.skipped:
        problem["kind"] = "known"
    if bundle := getattr(report, "hilt_bundle", None):
        shown = Path(os.path.relpath(Path(bundle).resolve(), folder))
        words, beside = (
            ["hilt", "replay", f"./{x}" if x.startswith("-") else x] for x in (str(shown), shown.name)
        )
        if lab := getattr(report, "hilt_lab", None):
            words.append(f"--lab={os.path.relpath(lab, folder)}")
        problem |= {"bundle": shown.as_posix(), "replay": shlex.join(words)}
        problem |= {"replay_beside": shlex.join(beside), "needs_lab": bool(lab)}
    return problem
