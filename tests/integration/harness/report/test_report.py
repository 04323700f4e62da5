"""`--hilt-report`, as report.json shows it."""

import json
import signal
import subprocess
import sys
import time

import pytest

from support.checkout import ROOT
from support.report_suite import EVERY_OUTCOME, OUTCOMES, by_name, outcomes, read_report

VERSION_1 = ROOT / "tests/integration/harness/report/report_v1.json"
"""Some of EVERY_OUTCOME, as the first hilt to write version 1 reported it. Never make it anew."""

CRASHES = """
def test_crash(hilt): os._exit(1)

@pytest.fixture
def fatal(): os._exit(1)
def test_crash_in_setup(hilt, fatal): pass
"""
HANGS = """
import pathlib, time, pytest

def test_first(): pass
def test_second(): assert False

@pytest.fixture
def hanging():
    yield
    pathlib.Path("hanging").touch()
    time.sleep(120)

def test_third(hanging): assert False
def test_never(): pass
"""


@pytest.fixture(autouse=True)
def as_a_run_of_its_own(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.fixture
def folder(pytester):
    return pytester.path / "night ly"


@pytest.fixture
def run(pytester, folder):
    """In this process, so only for suites that load nothing heavy."""
    return lambda *args: pytester.runpytest(f"--hilt-report={folder.name}", *args)


def typed_keys(value, place=""):
    """What a reader relies on: each key, and the type under it unless that is null."""
    if value is not None:
        yield place, type(value)
    if isinstance(value, dict):
        for key, each in value.items():
            yield f"{place}.{key}"
            yield from typed_keys(each, f"{place}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from typed_keys(each, f"{place}[]")


def test_every_outcome_and_crashed_workers_under_xdist(pytester, folder):
    pytester.makepyfile(test_it=EVERY_OUTCOME + CRASHES)
    ran = pytester.runpytest_subprocess("-n2", f"--hilt-report={folder}", timeout=300)
    ran.stdout.fnmatch_lines([f"*hilt report: {folder}/index.html*"])
    report = read_report(folder)
    results, run = by_name(report), report["run"]

    assert outcomes(report) == OUTCOMES | {"test_crash": "crashed", "test_crash_in_setup": "crashed"}
    assert (report["version"], run["finished"], run["exit_status"]) == (1, True, 1)
    assert run["collected"] == len(report["results"]) == len(results)
    assert [each["ran_on"] for each in run["targets"]] == [[{"engine": "tosa-int", "device": ""}]]
    assert [name for name, each in results.items() if each["target"] != "tosa-int"] == ["test_without_target"]
    assert results["test_crash_in_setup"]["test"] == "test_it.py::test_crash_in_setup"
    assert [check["sqnr_db"] > 30 for check in results["test_passed"]["checks"]] == [True, True]
    assert (results["test_skipped"]["reason"], results["test_known"]["reason"]) == (
        "not today",
        "an old fault",
    )
    assert [each["kind"] for each in results["test_retried"]["incidents"]] == ["retried"]
    assert [
        each["when"] for name in ("setup", "teardown") for each in results[f"test_{name}"]["problems"]
    ] == [
        "setup",
        "teardown",
    ]
    (problem,) = results["test_mismatch"]["problems"]
    assert (problem["diagnosis"]["stage"], problem["diagnosis"]["layer"]["node"]) == ("quantization", "x")
    assert sum(problem["diagnosis"]["errors"]["counts"]) == 8 * 4 * 5
    assert problem["bundle"].startswith("../hilt-out/")
    assert (folder / problem["bundle"]).is_file()

    assert set(typed_keys(json.loads(VERSION_1.read_bytes()))) - set(typed_keys(report)) == set()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_killed_run_keeps_its_results(pytester, folder, stop):
    pytester.makepyfile(test_it=HANGS)
    command = [sys.executable, "-m", "pytest", f"--hilt-report={folder}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while not (pytester.path / "hanging").exists():
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            process.send_signal(stop)
            process.wait(60)
        finally:
            process.kill()
    report = read_report(folder)
    assert outcomes(report) == {"test_first": "passed", "test_second": "failed", "test_third": "failed"}
    assert [each["ended"] for each in report["results"]] == [True, True, False]
    assert (report["run"]["finished"], report["run"]["collected"]) == (False, 4)
    assert sorted(path.name for path in folder.iterdir()) == ["index.html", "report.json"]


def test_running_test_sees_all_before_it_and_itself_unfinished(pytester, run, folder):
    pytester.makepyfile(f"""
        import pathlib, shutil, pytest
        from support.report_suite import read_report
        FOLDER = pathlib.Path({str(folder)!r})

        @pytest.fixture
        def in_setup(): return read_report(FOLDER)

        @pytest.mark.parametrize("index", range(4))
        def test_it(index, in_setup):
            for report in (in_setup, read_report(FOLDER)):
                assert [each["outcome"] for each in report["results"]] == ["passed"] * index + ["unfinished"]
                assert not report["run"]["finished"]
            if index == 1:
                shutil.rmtree(FOLDER)
    """)
    run().assert_outcomes(passed=4)
    assert read_report(folder)["run"]["finished"]


def test_one_row_wherever_the_target_is_in_the_id(pytester, run, folder):
    pytester.makeconftest("""
        import pytest

        @pytest.hookimpl(trylast=True)
        def pytest_generate_tests(metafunc):
            metafunc.parametrize("last", ["tosa-fp"])
    """)
    pytester.makepyfile(
        test_it="""
        import pytest

        @pytest.fixture(params=["tosa-int", "tosa-fp"])
        def first(request): pass

        @pytest.mark.skip
        def test_it(hilt, first, last): pass

        def test_plain(last): pass
        """
    )
    run("--target=tosa-int,tosa-fp")
    places = [(each["test"].partition("::")[2], each["target"]) for each in read_report(folder)["results"]]
    assert sorted(places) == [
        *[
            (f"test_it[{first}-tosa-fp]", target)
            for first in ("tosa-fp", "tosa-int")
            for target in ("tosa-fp", "tosa-int")
        ],
        ("test_plain[tosa-fp]", ""),
    ]


def test_last_report_goes_only_when_tests_were_to_run(pytester, run, folder):
    pytester.makepyfile(test_it="def test_a(): assert False\ndef test_b(): pass")
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")

    def state():
        report = read_report(folder)
        return report["run"]["finished"], [each["outcome"] for each in report["results"]]

    run()
    for option in ("--collect-only", "--help", "--fixtures", "--markers", "--setup-plan", "--cache-show"):
        run(option)
        assert state() == (True, ["failed", "passed"]), option
    run("-x")
    assert state() == (False, ["failed"])
    assert run("--target=nonsense").ret == pytest.ExitCode.USAGE_ERROR
    assert state() == (False, [])
    pytester.makepyfile(test_broken="import no_such_module")
    run()
    assert state() == (False, ["error"])
    pytester.makeconftest("import nor_this_one")
    run()
    assert state() == (False, [])
    assert "nor_this_one" in read_report(folder)["run"]["notes"][0]
    assert (folder / "notes.txt").read_text() == "mine"


def test_failed_subtest_and_strict_pass_are_failures(pytester, run, folder):
    pytester.makepyfile("""
        import pytest

        def test_parts(subtests):
            with subtests.test(): assert False
            with subtests.test(): pytest.skip()

        @pytest.mark.xfail(strict=True, reason="was broken")
        def test_cured(): pass
    """)
    run()
    assert outcomes(read_report(folder)) == {"test_parts": "failed", "test_cured": "failed"}


def test_folder_that_cannot_be_written_stops_the_run(pytester, run, folder):
    pytester.makepyfile("def test_it(): open('ran', 'w').close()")
    folder.write_text("a file")
    result = run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*cannot write the report in {folder}: *Give --hilt-report*"])
    pytester.runpytest("--hilt-report=").stderr.fnmatch_lines(["*--hilt-report is empty*"])
    assert not (pytester.path / "ran").exists()


def test_report_that_is_lost_on_the_way_fails_the_run(pytester, run, folder):
    pytester.makepyfile(f"""
        import shutil

        def test_first():
            shutil.rmtree({folder.name!r})
            open({folder.name!r}, "w").close()

        def test_second(): pass
    """)
    result = run()
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["hilt: the report is incomplete: *"])
    assert result.ret == pytest.ExitCode.INTERNAL_ERROR
