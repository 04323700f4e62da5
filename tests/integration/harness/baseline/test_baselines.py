"""--hilt-baseline and the JUnit properties, as a user's pytest run shows them."""

import tomllib

import pytest

from hilt.harness import connect
from support.checkout import ROOT
from support.report_suite import properties, read_report
from support.scripted_checks import SIGNAL, outcomes, scripted_runner
from support.small_models import conv, sample

BASELINE, UPDATE, PRUNE = "--hilt-baseline=b.toml", "--hilt-update-baseline", "--hilt-prune-baseline"
PRELUDE = """
import pytest
from support.scripted_checks import check
from support.small_models import conv, sample
"""


@pytest.fixture
def run(pytester, monkeypatch):
    return scripted_runner(pytester, monkeypatch)


def write_tests(pytester, **bodies):
    lines = [f"def test_{name}(hilt, request): {body}" for name, body in bodies.items()]
    pytester.makepyfile(test_it="\n".join([PRELUDE, *lines]))


def stored(pytester, engine="tosa-int"):
    tests = tomllib.loads((pytester.path / "b.toml").read_text())[engine]
    return {name.removeprefix("test_it.py::test_"): checks for name, checks in tests.items()}


def test_regression_fails_and_the_summary_says_what_was_not_compared(pytester, run):
    write_tests(
        pytester,
        noisy="check(hilt, 50); check(hilt, 40)",
        slow="check(hilt, cycles=1000)",
        better="check(hilt, 30)",
        timed="check(hilt, estimated_cycles=10)",
    )
    run(BASELINE, UPDATE, "--target=corstone-300:model").assert_outcomes(passed=4)
    write_tests(
        pytester,
        noisy="check(hilt, 50); check(hilt, 38)",
        slow="check(hilt, cycles=1100)",
        better="check(hilt, 35)",
        timed="check(hilt, cycles=9000)",
        new="check(hilt)",
    )
    result = run(BASELINE, "--target=corstone-300-u55-128:model")
    result.assert_outcomes(failed=2, passed=3)
    result.stdout.fnmatch_lines(
        [
            "*worse than the baseline on corstone-300:model",
            "*check 2 of 2: sqnr_db was 40.0, is now 38.0 (-2.0 dB; allowed: 1 dB)",
            "*run again with --hilt-update-baseline, and commit *b.toml.",
            "*cycles was 1,000, is now 1,100 (+10.0%; allowed: 5%)",
            "  5 of 6 checks compared: 2 worse, 1 better",
            "  no baseline on corstone-300:model for 1 check: test_it.py::test_new",
            "  cycles of 1 check on corstone-300:model not compared: the baseline has none",
            "  estimated_cycles of 1 check on corstone-300:model not compared: this run has none",
        ]
    )
    pytester.makeini("[pytest]\nhilt_baseline = b.toml\nhilt_max_sqnr_drop = 2")
    run("--target=corstone-300:model", "--hilt-max-cycles-growth=10").assert_outcomes(passed=5)
    run().stdout.fnmatch_lines(["  NOTHING WAS COMPARED; the file has figures for: corstone-300:model"])


def test_traceback_of_a_mismatch_still_ends_in_the_test(pytester, run):
    write_tests(pytester, wrong="check(hilt, stage='device')")
    (report,) = outcomes(run(BASELINE, UPDATE)).values()
    assert "def test_wrong" in report.longreprtext
    assert "_pytest" not in report.longreprtext


def test_update_takes_only_the_tests_that_passed(pytester, run):
    names = ["passes", "fails", "teardown", "xfails", "jitters", "left_out", "interrupts", "later"]
    write_tests(pytester, **dict.fromkeys(names, "check(hilt, 40, cycles=1000)"))
    run(BASELINE, UPDATE, "--target=tosa-int,tosa-fp")
    before, worse = stored(pytester), "check(hilt, 25)"
    write_tests(
        pytester,
        passes=worse,
        fails=f"{worse}; assert False",
        teardown=f"{worse}; request.addfinalizer(lambda: 1 / 0)",
        xfails=f"{worse}; pytest.xfail()",
        jitters="check(hilt, 39.94, cycles=1004)",
        left_out=worse,
        interrupts=f"{worse}; raise KeyboardInterrupt",
        later=worse,
    )
    result = run(BASELINE, UPDATE, PRUNE, "-k", "not left_out", no_reraise_ctrlc=True)
    assert stored(pytester) == before | {"passes": [{"sqnr_db": 25.0}]}
    assert stored(pytester, "tosa-fp") == before
    result.stdout.fnmatch_lines(
        ["*0 added, 1 changed, 0 removed, 15 as they were", "*no figures taken*fails*"]
    )


def test_prune_removes_only_tests_that_are_gone(pytester, run):
    other = "from support.scripted_checks import check\ndef test_x(hilt): check(hilt)"
    write_tests(pytester, **dict.fromkeys(["kept", "deselected", "renamed"], "check(hilt)"))
    pytester.makepyfile(test_deleted=other, test_skipped=other, test_elsewhere=other)
    run(BASELINE, UPDATE)
    write_tests(pytester, kept="check(hilt, 99)", deselected="check(hilt)")
    pytester.makepyfile(test_skipped="import pytest; pytest.importorskip('an_absent_extra')")
    (pytester.path / "test_deleted.py").unlink()
    run(BASELINE, "test_it.py::test_kept").stdout.fnmatch_lines(["*would remove: test_deleted.py::test_x"])
    run(BASELINE, PRUNE, "test_it.py", "test_skipped.py", "-k", "kept")
    left = ["kept", "deselected", "test_skipped.py::test_x", "test_elsewhere.py::test_x"]
    assert stored(pytester) == {name: [{"sqnr_db": 40.0}] for name in left}


@pytest.mark.parametrize(
    ("text", "args", "cause"),
    [
        (None, [BASELINE], "does not exist; check the path"),
        (None, [UPDATE], "name it with --hilt-baseline"),
        ("version = 1\n<<<<<<< HEAD\n", [BASELINE, UPDATE], "merge conflict"),
        ("version = 1", [BASELINE, "--hilt-max-sqnr-drop=-1"], "must be a number"),
    ],
)
def test_bad_set_up_stops_the_run(pytester, run, text, args, cause):
    write_tests(pytester, any="open('ran', 'w').close()")
    if text:
        (pytester.path / "b.toml").write_text(text)
    result = run(*args)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in result.stderr.str()
    assert not (pytester.path / "ran").exists()


def test_file_that_breaks_during_the_run_is_kept_and_the_run_is_red(pytester, run):
    write_tests(pytester, any="check(hilt); (request.path.parent / 'b.toml').write_text('version = 9')")
    result = run(BASELINE, UPDATE)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert (pytester.path / "b.toml").read_text() == "version = 9"
    result.stdout.fnmatch_lines(["  NOT UPDATED: *version 9*"])


def test_junit_properties(pytester, run):
    write_tests(
        pytester,
        several="check(hilt, 30, cycles=5, device='a'); check(hilt, 1e999, cycles=7, device='b')",
        fails="check(hilt, stage='decompose', layer='<a&b>', estimated_cycles=3)",
        idle="assert False",
    )
    assert len(outcomes(run("--junitxml=j.xml"))) == 3
    found, steps = properties(pytester.path / "j.xml"), str(round(SIGNAL / 10**1.5))
    assert float(found["test_fails[tosa-int]"].pop("sqnr_db")) < 0
    assert found == {
        "test_several[tosa-int]": {"engine": "tosa-int", "device": "a, b", "checks": "2"}
        | {"max_steps": steps, "sqnr_db": "30.00", "cycles": "12"}
        | {"check1_max_steps": steps, "check1_sqnr_db": "30.00", "check1_cycles": "5"}
        | {"check2_max_steps": "0", "check2_sqnr_db": "inf", "check2_cycles": "7"},
        "test_fails[tosa-int]": {"engine": "tosa-int", "checks": "1", "max_steps": "0"}
        | {"estimated_cycles": "3", "stage": "pass", "pass": "decompose", "layer": "<a&b> (Conv)"},
        "test_idle[tosa-int]": {"engine": "tosa-int", "checks": "0"},
    }


def test_junit_and_report_say_which_check_calibrated_on_its_inputs(pytester, run):
    held_out = "hilt.check(conv(), sample(), calibration=[1.1 * sample()])"
    write_tests(pytester, both=f"{held_out}; hilt.check(conv(), sample())", held_out=held_out)
    run("--junitxml=j.xml", "--hilt-report=r")
    found = [
        {k: v for k, v in each.items() if "calib" in k}
        for each in properties(pytester.path / "j.xml").values()
    ]
    assert found == [{"calibrated_on_inputs": "true", "check2_calibrated_on_inputs": "true"}, {}]
    checks = read_report(pytester.path / "r")["results"][0]["checks"]
    assert [each["calibrated_on_inputs"] for each in checks] == [False, True]


def test_real_checks_under_xdist_with_a_worker_that_lacks_the_file(pytester, monkeypatch):
    with connect("corstone-300:model") as target:
        real = target.check(conv(), sample(), calibration=[1.1 * sample()])
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    pytester.makepyfile(
        test_it="""
        import pytest
        from hilt.harness import Tolerance
        from support.small_models import conv, determinant, sample

        def test_conv(hilt): hilt.check(conv(), sample(), calibration=[1.1 * sample()])

        @pytest.mark.hilt_xfail("corstone", stage="unsupported", reason="no Det")
        def test_det(hilt): hilt.check(determinant(), sample(shape=(2, 3, 3)))

        @pytest.mark.hilt_xfail(stage="quantization", reason="8 bits")
        def test_strict(hilt): hilt.check(conv(), sample(), tolerance=Tolerance(min_sqnr_db=80))
        """
    )
    # Only the controller has the file: it is out of the way from before the workers start until they end.
    pytester.makeconftest(
        """
        import os, pytest

        def pytest_xdist_setupnodes(): os.rename("b.toml", "away")

        @pytest.hookimpl(tryfirst=True)
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"): os.rename("away", "b.toml")
        """
    )
    (pytester.path / "b.toml").write_text(
        'version = 1\n["corstone-300:model"]\n"test_it.py::test_conv" = [{ sram_bytes = 16 }]\n'
        '"test_it.py::test_gone" = [{ sram_bytes = 16 }]'
    )
    args = ["-n1", "--target=corstone-300:model", BASELINE]
    result = pytester.runpytest_subprocess(*args, PRUNE, "--junitxml=j.xml", timeout=180)
    result.assert_outcomes(failed=1, xfailed=2, warnings=0)
    result.stdout.fnmatch_lines([f"*sram_bytes was 16, is now {real.metrics['sram_bytes']:,.0f} *"])
    assert stored(pytester, "corstone-300:model") == {"conv": [{"sram_bytes": 16}]}
    cases = properties(pytester.path / "j.xml")
    assert cases["test_strict[corstone-300:model]"]["stage"] == "quantization"
    assert cases["test_conv[corstone-300:model]"] == {
        "engine": "corstone-300:model",
        "checks": "1",
        "max_steps": "0",
        "sqnr_db": f"{real.sqnr_db:.2f}",
    } | {name: f"{value:.0f}" for name, value in real.metrics.items()}

    pytester.runpytest_subprocess(*args, UPDATE, "-k", "conv", timeout=180).assert_outcomes(passed=1)
    assert stored(pytester, "corstone-300:model") == {
        "conv": [{"sqnr_db": round(real.sqnr_db, 1), **real.metrics}]
    }


def test_fewer_checks_than_the_entry_fail_until_an_update(pytester, run):
    later = "request.addfinalizer(lambda: check(hilt, {}))"
    two = "check(hilt); check(hilt)"
    write_tests(
        pytester, fewer=two, none=two, plain=two, moved=two, teardown=later.format(40), lost=later.format(40)
    )
    run(BASELINE, UPDATE, "--target=tosa-int,tosa-fp")
    write_tests(
        pytester,
        fewer="check(hilt)",
        none="pass",
        moved=f"check(hilt); {later.format(40)}",
        teardown=later.format(30),
        lost="pass\ndef test_plain(): pass",
    )
    result = run(BASELINE)
    failed = {
        name.partition("[")[0]: each.longreprtext for name, each in outcomes(result).items() if each.failed
    }
    assert failed.keys() == {f"test_{name}" for name in ("fewer", "none", "plain", "teardown", "lost")}
    assert "on tosa-int\n  the test made 1 check, and its entry has 2" in failed["test_fewer"]
    assert "sqnr_db was 40.0, is now 30.0" in failed["test_teardown"]
    run(BASELINE, UPDATE)
    assert run(BASELINE).ret == 0
    assert (stored(pytester).keys(), len(stored(pytester, "tosa-fp"))) == ({"fewer", "moved", "teardown"}, 6)


def test_tests_that_did_not_run_to_their_end_are_not_short_of_checks(pytester, run):
    source = """
        import pytest
        from support.scripted_checks import check
        LATER = {}

        def test_deselected(hilt): check(hilt)
        def test_by_target(hilt):
            if hilt.engine == "tosa-fp": check(hilt)

        @pytest.mark.skipif(LATER, reason="")
        def test_skipped(hilt): check(hilt)

        @pytest.mark.parametrize("stop", [pytest.skip, pytest.xfail])
        def test_stops(hilt, stop):
            check(hilt)
            if LATER: stop()
            check(hilt)

        def test_subtests(hilt, subtests):
            for sqnr_db in (50, 40, 30):
                with subtests.test():
                    if LATER and sqnr_db == 40: pytest.skip()
                    check(hilt, sqnr_db)
    """
    pytester.makepyfile(test_it=source.format(False))
    run(BASELINE, UPDATE, "--target=tosa-int,tosa-fp")
    pytester.makepyfile(test_it=source.format(True))
    result = run(BASELINE, "-k", "not deselected")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  1 of 1 check compared: *", "  checks after a subtest*test_subtests*"])
    for options in (["-k", "skipped"], ["-k", "by_target"], ["--setup-only"]):
        assert run(BASELINE, *options).ret == 0


def test_baseline_that_matches_no_check_fails_the_run(pytester, run):
    write_tests(pytester, any="check(hilt)", figureless="check(hilt, None)")
    run(BASELINE, UPDATE)
    assert run(BASELINE, "-k", "figureless").ret == 0
    assert run(BASELINE, "--target=tosa-fp", "--hilt-report=r").ret == 1
    assert "NOTHING WAS COMPARED" in read_report(pytester.path / "r")["run"]["notes"][0]
    for bodies in ({"any": "check(hilt, None, cycles=5)"}, {"renamed": "check(hilt)"}, {"renamed": "pass"}):
        write_tests(pytester, **bodies)
        result = run(BASELINE)
        assert result.ret == 1
        result.stdout.fnmatch_lines(["  NOTHING WAS COMPARED; *", "*1 passed*"])
