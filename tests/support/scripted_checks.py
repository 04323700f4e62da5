"""pytest runs in this process whose checks do as they are told, for tests of what judges a check."""

from dataclasses import replace

from hilt.harness.errors import mismatch
from hilt.harness.records import CheckRecord
from hilt.harness.target import Target, connect
from hilt.harness.tolerance import Tolerance
from hilt.harness.triage.diagnosis import Diagnosis
from hilt.harness.triage.failure import Failure

LAB = """
[devices.left]
platform = "corstone-300"
engine = "model"

[devices.Right]
platform = "corstone-300-u55-128"
engine = "model"
"""


def _check(
    self, sqnr_db=40.0, *, steps=0, device="", stage=None, pass_name=None, layer=None, own=False, **metrics
):
    record = CheckRecord(self.engine, "passed", ("script",), steps, sqnr_db, device=device, metrics=metrics)
    record = replace(record, calibrated_on_inputs=own)
    self._record(replace(record, outcome="mismatched") if stage else record)
    if stage:
        diagnosis = Diagnosis(stage, "as told", pass_name, layer=layer)
        raise mismatch("scripted", Failure("model", device, Tolerance(), diagnosis, None))


def scripted_runner(pytester, monkeypatch):
    """`hilt.check(sqnr_db, stage=..., **metrics)` then records those figures, and fails if given a stage."""
    for target in ("tosa-int", "corstone-300:model"):  # pytester forgets the modules that a run imports
        connect(target).close()
    monkeypatch.setattr(Target, "check", _check)
    quick = ("-p", "no:cacheprovider", "-p", "no:xdist", "--assert=plain", "--strict-markers", "-Werror")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return lambda *args, **options: pytester.runpytest_inprocess(*quick, *args, **options)


def outcomes(result):
    """By test name, its report that is not a plain pass, or else its call's."""
    reports = {}
    for report in result.reprec.getreports("pytest_runtest_logreport"):
        if report.when == "call" or not report.passed:
            reports[report.nodeid.partition("::")[2]] = report
    return reports
