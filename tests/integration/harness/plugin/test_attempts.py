"""Tests that pytest-rerunfailures runs again, and subtests, in all that hilt reports."""

import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.report_suite import by_name, outcomes, read_report
from support.scripted_checks import scripted_runner

RERUNS = """
import itertools, pytest
from support.scripted_checks import check
attempt = {name: itertools.count() for name in ("flaky", "teardown", "subtest")}

def test_flaky(hilt):
    is_first = next(attempt["flaky"]) == 0
    check(hilt, 10 if is_first else 40)
    check(hilt, stage="device" if is_first else None)

@pytest.fixture
def stuck_once():
    yield
    assert next(attempt["teardown"])

def test_teardown(hilt, stuck_once, request): check(hilt, 20 * request.node.execution_count)

def test_subtest(hilt, subtests):
    with subtests.test(): check(hilt, stage=None if next(attempt["subtest"]) else "device")

def test_wrong(hilt): check(hilt); check(hilt, stage="device")
def test_last(hilt): check(hilt)
"""


@pytest.fixture
def run(pytester, monkeypatch):
    return scripted_runner(pytester, monkeypatch)


def test_attempt_that_failed_is_nowhere_passed(pytester, run):
    pytest.importorskip("pytest_rerunfailures", reason="needs the dev extra")
    pytester.makepyfile(test_it=RERUNS)
    options = ["--reruns=2", "--hilt-report=r", "--hilt-baseline=b.toml"]
    result = run(*options, "--hilt-update-baseline", "--junitxml=j.xml")

    report = read_report(Path("r"))
    assert [each["outcome"] for each in report["results"]] == ["flaky"] * 3 + ["mismatch", "passed"]
    assert [[attempt["outcome"] for attempt in each["reruns"]] for each in report["results"]] == [
        *(["mismatch"], ["error"], ["mismatch"], ["mismatch"] * 2, []),
    ]
    assert [check["sqnr_db"] for check in by_name(report)["test_flaky"]["checks"]] == [40, 40]
    assert report["run"]["finished"]

    cases = [
        (case.get("name").partition("[")[0], *(each.tag for each in case if each.tag != "properties"))
        for case in ElementTree.parse("j.xml").iter("testcase")
    ]
    assert [each for each in cases if len(each) == 1] == [
        (f"test_{name}",) for name in ("flaky", "teardown", "subtest", "last")
    ]
    assert [tag for name, *tag in cases if name == "test_wrong"] == [["skipped"], ["skipped"], ["failure"]]

    result.stdout.fnmatch_lines(
        ["  6 checks passed, 5 mismatches", "5 attempts failed and ran again: *flaky*"]
    )
    stored = tomllib.loads(Path("b.toml").read_text())["tosa-int"]
    assert [check["sqnr_db"] for checks in stored.values() for check in checks] == [40] * 5

    result = run(*options, "-x")
    result.stdout.fnmatch_lines(["  4 of 4 checks compared: 0 worse, *"])
    assert not read_report(Path("r"))["run"]["finished"]


def test_worker_that_crashed_leaves_one_result(pytester):
    pytest.importorskip("pytest_rerunfailures", reason="needs the dev extra")
    pytester.makepyfile("""
        import os
        def test_it():
            if not os.path.exists("crashed"):
                open("crashed", "w").close()
                os._exit(1)
    """)
    pytester.runpytest_subprocess("-n1", "--reruns=1", "--hilt-report=r", timeout=120)
    (result,) = read_report(Path("r"))["results"]
    assert (result["outcome"], [each["outcome"] for each in result["reruns"]]) == ("flaky", ["crashed"])


@pytest.mark.parametrize(
    ("stages", "status", "outcome"),
    [
        (["device"], 0, "known"),
        ([None, "device", None], 0, "known"),
        (["device", "compiler"], 1, "mismatch"),
        ([None, None], 1, "failed"),
    ],
)
def test_known_failure_in_a_subtest(pytester, run, stages, status, outcome):
    pytester.makepyfile(f"""
        import pytest
        from support.scripted_checks import check

        @pytest.mark.hilt_xfail(stage="device", reason="old")
        def test_it(hilt, subtests):
            for stage in {stages}:
                with subtests.test(): check(hilt, stage=stage)
    """)
    result = run("--hilt-report=r")
    assert (result.ret, outcomes(read_report(Path("r")))) == (status, {"test_it": outcome})
    assert ("XPASS" in result.stdout.str(), "SUBFAILED" in result.stdout.str()) == (
        outcome == "failed",
        outcome == "mismatch",
    )
