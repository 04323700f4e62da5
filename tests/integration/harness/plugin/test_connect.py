"""A check through `connect` inside a test is recorded like the fixture's."""

import shlex
import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hilt.harness import cli
from support.checkout import ROOT
from support.report_suite import by_name, properties, read_report
from support.report_suite import outcomes as reported
from support.scripted_checks import LAB, outcomes, scripted_runner

BASELINE, UPDATE, PRUNE = "--hilt-baseline=b.toml", "--hilt-update-baseline", "--hilt-prune-baseline"
MODEL = "corstone-300:model"
PRELUDE = f"""
import pytest
from hilt.harness import connect
from support.bundles import TOO_STRICT
from support.scripted_checks import check
from support.small_models import conv, determinant, sample

MODEL, known = {MODEL!r}, pytest.mark.hilt_xfail

def check_on(name, *args, lab=None, **options):
    with connect(name, lab=lab) as target:
        check(target, *args, **options)
"""


@pytest.fixture
def run(pytester, monkeypatch):
    return scripted_runner(pytester, monkeypatch)


@pytest.fixture
def run_apart(pytester, monkeypatch):
    """On the real engines."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    return lambda *args: pytester.runpytest_subprocess(*args, timeout=300)


def write(*tests):
    Path("test_it.py").write_text("\n".join([PRELUDE, *tests]))


def write_lab():
    Path("rigs").mkdir()
    Path("rigs/rack.toml").write_text(LAB)


def stored():
    """By engine and test, the SQNR of each check."""
    tables = tomllib.loads(Path("b.toml").read_text())
    del tables["version"]
    return {
        (engine, test.removeprefix("test_it.py::test_")): [each.get("sqnr_db") for each in checks]
        for engine, tests in tables.items()
        for test, checks in tests.items()
    }


def failures(result):
    return {name: report.longreprtext for name, report in outcomes(result).items() if report.failed}


@pytest.mark.parametrize("options", [[], ["-n2"]], ids=["serial", "xdist"])
def test_shared_target_threads_and_deployments_are_in_every_record(run_apart, options):
    write("""
from concurrent.futures import ThreadPoolExecutor
SAMPLES = [1.1 * sample(seed) for seed in range(3)]

@pytest.fixture(scope="module")
def net():
    with connect(MODEL) as target:
        yield target.deploy(conv(), sample(), calibration=SAMPLES)

def test_several(net):
    for seed in range(3):
        net.check(sample(seed))

def test_wrong(net): net.check(sample(), tolerance=TOO_STRICT)
def test_run(net): net.run(sample())
def test_plain(): pass

def test_threads():
    def work(_):
        with connect("tosa-fp") as target:
            target.check(conv(), sample())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
""")
    result = run_apart(*options, "--hilt-report=r", "--junitxml=j.xml", BASELINE, UPDATE)
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(
        [
            "E *replay: hilt replay hilt-out/test_wrong.zip",
            "=* hilt =*",
            f"{MODEL} (*no FVP or board)",
            "  3 checks passed, 1 mismatch, 1 run without comparison",
            "tosa-fp (*)",
            "  2 checks passed",
        ]
    )
    report = read_report(Path("r"))
    assert {
        n: (each["target"], each["outcome"], len(each["checks"])) for n, each in by_name(report).items()
    } == {
        "test_several": (MODEL, "passed", 3),
        "test_wrong": (MODEL, "mismatch", 1),
        "test_run": (MODEL, "uncompared", 1),
        "test_plain": ("", "passed", 0),
        "test_threads": ("tosa-fp", "passed", 2),
    }
    ran_on = {each["name"]: [one["engine"] for one in each["ran_on"]] for each in report["run"]["targets"]}
    assert ran_on == {"tosa-int": [], MODEL: [MODEL], "tosa-fp": ["tosa-fp"]}
    cases = properties("j.xml")
    assert (cases["test_several"]["engine"], cases["test_several"]["checks"]) == (MODEL, "3")
    assert (cases["test_wrong"]["stage"], cases["test_plain"]) == ("quantization", {})
    assert {key: len(checks) for key, checks in stored().items()} == {
        (MODEL, "several (connect)"): 3,
        ("tosa-fp", "threads (connect)"): 2,
    }
    result = run_apart(*options, BASELINE, PRUNE, "-k", "not wrong")
    result.stdout.fnmatch_lines(["  5 of 5 checks compared: 0 worse, *", "*0 removed, 2 as they were"])


def test_each_target_is_credited_with_its_own_checks(run):
    write_lab()
    write(
        "def test_both(hilt): check(hilt, 50); check_on('tosa-fp', 30)",
        "def test_namesake(): check_on(MODEL, lab='rigs/rack.toml')",
        "@pytest.mark.parametrize('name', ['tosa-int', 'tosa-fp'])\ndef test_each(name): check_on(name)",
    )
    run(f"--target={MODEL}", "--hilt-report=r", "--junitxml=j.xml").assert_outcomes(passed=4)
    report = read_report(Path("r"))
    assert {
        each["name"]: [tuple(one.values()) for one in each["ran_on"]] for each in report["run"]["targets"]
    } == {
        MODEL: [(MODEL, "")],
        "tosa-fp": [("tosa-fp", "")],
        f"{MODEL} (2)": [(MODEL, "left")],
        "tosa-int": [("tosa-int", "")],
    }
    assert [(each["test"].partition("::")[2], each["target"]) for each in report["results"]] == [
        ("test_both", MODEL),
        ("test_namesake", f"{MODEL} (2)"),
        ("test_each", "tosa-int"),
        ("test_each", "tosa-fp"),
    ]
    both = properties("j.xml")[f"test_both[{MODEL}]"]
    assert [both[key] for key in ("engine", "check1_engine", "check2_engine", "check2_sqnr_db")] == [
        *(f"{MODEL}, tosa-fp", MODEL, "tosa-fp", "30.00")
    ]


MIXED = """
def test_same(hilt): check_on("tosa-int", {}); check(hilt, {})
def test_other(hilt): check_on(MODEL, 21); check(hilt, 51); check_on("tosa-fp", 22)
def test_alone(): check_on("corstone-300-u55-128:model", {})
"""
WITHOUT_CONNECT = """\
# Figures that hilt holds tests to. --hilt-update-baseline rewrites this file, comments included.
version = 1

["tosa-int"]
"test_it.py::test_other" = [{ sqnr_db = 51.0 }]
"test_it.py::test_same" = [{ sqnr_db = 50.0 }]
"""
"""As version 0.1.0 writes it, which does not record `connect`."""


def test_baseline_from_before_connect_was_recorded_holds_and_gains_its_checks(run):
    Path("b.toml").write_text(WITHOUT_CONNECT)
    write(MIXED.format(20, 50, 23))
    result = run(BASELINE)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  2 of 6 checks compared: 0 worse, 0 better", "*no baseline on*(connect)*"])
    assert run(BASELINE, "-k", "alone").ret == 0
    run(BASELINE, UPDATE, PRUNE).stdout.fnmatch_lines(["*4 added, 0 changed, 0 removed, 2 as they were"])
    assert stored() == {
        ("tosa-int", "same"): [50],
        ("tosa-int", "other"): [51],
        ("tosa-int", "same (connect beside tosa-int)"): [20],
        (MODEL, "other (connect beside tosa-int)"): [21, None],
        ("tosa-fp", "other (connect beside tosa-int)"): [None, 22],
        (MODEL, "alone (connect)"): [23],
    }
    result = run(BASELINE)
    result.stdout.fnmatch_lines(["  6 of 6 checks compared: 0 worse, 0 better"])
    result.stdout.no_fnmatch_line("*no such test*")

    write(MIXED.format(18, 50, 21))
    failed = failures(run(BASELINE))
    assert failed.keys() == {"test_same[tosa-int]", "test_alone"}
    assert "on tosa-int\n  check 1 of 2: sqnr_db was 20.0, is now 18.0" in failed["test_same[tosa-int]"]
    assert f"on {MODEL}\n  sqnr_db was 23.0, is now 21.0" in failed["test_alone"]


def test_baseline_misses_a_check_that_is_gone_and_prunes_a_test_that_is(run):
    write(MIXED.format(20, 50, 23), "def test_gone(): check_on(MODEL)")
    run(BASELINE, UPDATE)
    write(
        "def test_same(hilt): check(hilt, 50)",
        "def test_other(hilt): check_on(MODEL, 21); check(hilt, 51)",
        "def test_alone(): pass",
    )
    failed = failures(run(BASELINE))
    assert [text.splitlines()[1] for text in failed.values()] == [
        "  the test made 0 checks through `connect`, and its entry has 1",
        "  the test made 1 check through `connect`, and its entry has 2",
        "  the test made 0 checks through `connect`, and its entry has 1",
    ]
    run(BASELINE, UPDATE, PRUNE)
    assert run(BASELINE).ret == 0
    assert {test for _, test in stored()} == {"same", "other", "other (connect beside tosa-int)"}


def test_what_a_test_connects_to_may_depend_on_the_fixtures_target(run):
    write("def test_it(hilt):\n    check(hilt)\n    if hilt.engine != 'tosa-int': check_on('tosa-int', 30)")
    run(BASELINE, UPDATE, "--target=tosa-int,tosa-fp")
    result = run(BASELINE, "--target=tosa-int,tosa-fp")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  3 of 3 checks compared: *"])


def test_checks_through_connect_do_not_hide_a_baseline_of_another_target(run):
    write("def test_it(hilt): check(hilt)", "def test_pinned(): check_on(MODEL)")
    run(BASELINE, UPDATE)
    assert run(BASELINE, "--target=tosa-fp").ret == 1
    write("def test_it(hilt): check(hilt)", "def test_pinned(): check_on('tosa-fp')")
    assert run(BASELINE, "-k", "pinned").ret == 1


def test_checks_of_a_shared_fixture_are_in_no_tests_entry(run):
    write("""
@pytest.fixture(scope="module")
def target():
    with connect(MODEL) as target:
        check(target, 20)
        yield target
        check(target, 21)

def test_first(target): check(target, 50)
def test_last(target): check(target, 60)
""")
    run(BASELINE, UPDATE).stdout.fnmatch_lines(["  4 checks passed"])
    assert stored() == {(MODEL, "first (connect)"): [50], (MODEL, "last (connect)"): [60]}
    for name in ("first", "last"):
        assert run(BASELINE, "-k", name).ret == 0


def test_known_failure_goes_by_the_target_that_ran(run):
    mark = "@known('corstone', stage='device', reason='why')\n"
    write(
        mark + "def test_known(): check_on(MODEL, stage='device')",
        mark + "def test_beside(hilt): check(hilt); check_on(MODEL, stage='device')",
        mark + "def test_elsewhere(): check_on('tosa-fp')",
        mark + "def test_no_target(): pass",
        mark + "def test_other_target(): check_on(MODEL); check_on('tosa-fp', stage='device')",
        mark + "def test_other_stage(): check_on(MODEL, stage='compiler')",
        mark + "def test_cured(): check_on(MODEL)",
        mark + "def test_cured_beside(hilt): check(hilt); check_on(MODEL)",
        "@pytest.fixture(scope='module')\ndef shared(): check_on(MODEL, stage='device')",
        mark + "@pytest.mark.parametrize('n', [1, 2])\ndef test_shared(shared, n): pass",
    )
    result = run()
    result.assert_outcomes(xfailed=4, passed=2, failed=4)
    failed = failures(result)
    assert "hilt_xfail" not in failed["test_other_target"]
    assert "failed at the stage 'compiler'" in failed["test_other_stage"]
    for name in ("test_cured", "test_cured_beside[tosa-int]"):
        assert failed[name].startswith(f"[XPASS(strict)] passed on {MODEL},")


def test_model_that_a_shared_fixture_cannot_deploy_is_known_in_each_test(run):
    write("""
pytestmark = known("corstone", stage="unsupported", reason="no Det")

@pytest.fixture(scope="module")
def net():
    with connect(MODEL) as target:
        yield target.deploy(determinant(), sample(shape=(2, 3, 3)))

def test_first(net): pass
def test_second(net): pass
""")
    run().assert_outcomes(xfailed=2)


def test_both_replay_commands_name_the_lab_file(run, monkeypatch, capsys):
    write_lab()
    Path("rigs/rack.toml").write_text(LAB.replace('"model"', '"model"\nmemory_mode = "Sram_Only"'))
    write("""
def test_it():
    with connect("Right", lab="rigs/rack.toml") as target:
        target.check(conv(), sample(), tolerance=TOO_STRICT)
""")
    command = "hilt replay hilt-out/test_it.zip --lab rigs/rack.toml"
    run("--hilt-report=r").stdout.fnmatch_lines([f"E *replay: {command}"])
    (problem,) = read_report(Path("r"))["results"][0]["problems"]
    assert problem["replay"] == "hilt replay ../hilt-out/test_it.zip --lab=../rigs/rack.toml"
    for folder, line in ((".", command), ("r", problem["replay"])):
        monkeypatch.chdir(folder)
        capsys.readouterr()
        assert cli.main(shlex.split(line)[1:]) == cli.Exit.MISMATCH
        assert "now: mismatch" in capsys.readouterr().out


def test_triage_takes_the_time_that_pytest_gives_it(run):
    write("def test_it(): check_on(MODEL, stage='device')")
    for options, stage in (([], "device"), (["--hilt-triage-seconds=0"], "compiler-or-device")):
        run("--junitxml=j.xml", *options)
        assert properties("j.xml")["test_it"]["stage"] == stage


def test_incidents_outlast_the_connection(run):
    write_lab()
    write("def test_it(): check_on('corstone-300', lab='rigs/rack.toml', device='Right')")
    result = run("--hilt-report=r", "--junitxml=j.xml")
    result.stdout.fnmatch_lines(["  ran on Right", "faults of the lab", "  1 retry after faults on left"])
    (incident,) = read_report(Path("r"))["results"][0]["incidents"]
    assert (incident["kind"], incident["device"]) == ("retried", "left")
    assert [each.get("name") for each in ElementTree.parse("j.xml").iter("property")].count(
        "hilt_retried"
    ) == 1


def test_log_of_a_simulator_outlasts_the_connection(run_apart):
    pytest.importorskip("ziglang", reason="needs the firmware extra")
    if not shutil.which("qemu-system-arm"):
        pytest.skip("needs QEMU")
    write("""
def test_it():
    with connect("corstone-300:qemu") as target:
        target.check(conv(), sample())
    assert False
""")
    run_apart("--hilt-report=r").stdout.fnmatch_lines(["*Captured log of corstone-300:qemu call*"])
    assert "Captured log of corstone-300:qemu call" in read_report(Path("r"))["results"][0]["logs"]


def test_lab_files_that_only_the_fixture_would_read_do_not_matter(run):
    Path("lab.toml").write_text("not TOML")
    write("def test_it(): check_on(MODEL)")
    result = run()
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  1 check passed"])


def test_attempt_that_is_run_again_counts_once(run):
    pytest.importorskip("pytest_rerunfailures", reason="needs the dev extra")
    write(
        "def test_it(request): check_on(MODEL, stage='device' if request.node.execution_count == 1 else None)"
    )
    run("--reruns=1", "--hilt-report=r", BASELINE, UPDATE).stdout.fnmatch_lines(
        ["  1 check passed, 1 mismatch"]
    )
    assert (reported(read_report(Path("r"))), stored()) == (
        {"test_it": "flaky"},
        {(MODEL, "it (connect)"): [40]},
    )
