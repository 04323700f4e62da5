"""The plugin, as a user's pytest run shows it."""

import pytest

ENGINE_TEST = "def test_engine(hilt): pass"
PRELUDE = """
import os, sys
import numpy as np, onnx, pytest
from hilt.harness import Tolerance
from support.small_models import conv, determinant, sample
"""
RIVAL = """
def pytest_addoption(parser):
    parser.getgroup("rival").addoption("--target", help="the rival's")

def pytest_report_header(config):
    return f"rival got {config.getoption('target')}"
"""


@pytest.fixture
def run(pytester, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{pytestconfig.rootpath / 'tests'}:{pytester.path}")
    return lambda *args: pytester.runpytest_subprocess(*args, timeout=120)


def collected(pytester, *args):
    """The test ids. Collection imports nothing heavy, so it is safe in this process."""
    pytester.makepyfile(test_it=ENGINE_TEST)
    items, _ = pytester.inline_genitems(*args)
    return [item.name.removeprefix("test_engine") for item in items]


@pytest.mark.parametrize(
    ("args", "ids"),
    [
        ([], ["[tosa-int]"]),
        (["--target=corstone-300"], ["[corstone-300]"]),
        (["--target", "tosa-fp,tosa-int", "--target=tosa-fp"], ["[tosa-fp]", "[tosa-int]"]),
        (["--hilt-target=tosa-fp", "--target", "corstone-300:model"], ["[tosa-fp]", "[corstone-300:model]"]),
        (["-o", "hilt_target=tosa-fp, corstone-300"], ["[tosa-fp]", "[corstone-300]"]),
        (["-o", "hilt_target=tosa-fp", "--target=corstone-300"], ["[corstone-300]"]),
    ],
)
def test_one_test_per_target(pytester, args, ids):
    assert collected(pytester, *args) == ids


@pytest.mark.parametrize("setting", ["hilt_target = tosa-fp", "addopts = --target tosa-fp"])
def test_target_from_the_ini_file(pytester, setting):
    pytester.makeini(f"[pytest]\n{setting}")
    assert collected(pytester) == ["[tosa-fp]"]


def test_target_after_a_space_does_not_hide_the_conftest_in_testpaths(pytester):
    pytester.makeini("[pytest]\ntestpaths = suite")
    conftest = "def pytest_addoption(parser): parser.addoption('--mine', action='store_true')"
    pytester.makepyfile(**{"suite/conftest": conftest, "suite/test_it": ENGINE_TEST})
    items, _ = pytester.inline_genitems("--target", "tosa-fp", "--mine")
    assert [item.name for item in items] == ["test_engine[tosa-fp]"]


def test_plugin_named_by_a_conftest(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest("pytest_plugins = ['hilt.harness.plugin']")
    assert collected(pytester, "--target=tosa-fp") == ["[tosa-fp]"]


@pytest.mark.parametrize("order", ["before", "after", "conftest"])
def test_another_plugin_keeps_its_target_option(pytester, monkeypatch, order):
    pytester.syspathinsert()
    pytester.makepyfile(**{"conftest" if order == "conftest" else "rival": RIVAL}, test_it=ENGINE_TEST)
    if order == "after":
        monkeypatch.setenv("PYTEST_PLUGINS", "rival")
    load = ["-p", "rival"] if order == "before" else []

    result = pytester.runpytest(*load, "--co", "--target", "esp32", "--hilt-target=tosa-fp")
    result.stdout.fnmatch_lines_random(["rival got esp32", "hilt: tosa-fp *", "*test_engine?tosa-fp?*"])
    result = pytester.runpytest(*load, "--co", "--target=esp32")
    result.stdout.fnmatch_lines(["hilt: tosa-int *", "hilt: --target belongs to another plugin*"])
    assert collected(pytester, *load, "--target=corstone-300") == ["[corstone-300]"]
    assert pytester.runpytest(*load, "--co", "--target=corstone-30").ret not in (0, 5)
    assert pytester.runpytest(*load, "--help").ret == 0


def test_help_lists_both_flags(pytester):
    pytester.runpytest("--help").stdout.fnmatch_lines(["*--hilt-target*", "* --target*"])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("corstone300", "*unknown target*did you mean 'corstone-300'?"),
        ("corstone-300:fvp", "*needs Arm's FVP*"),
    ],
)
def test_wrong_target_stops_before_any_test(pytester, target, message):
    pytester.makepyfile("def test_other(): open('ran', 'w').close()")
    result = pytester.runpytest(f"--target=tosa-int,{target}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
    assert not (pytester.path / "ran").exists()


def test_suite_that_does_not_use_hilt_sees_and_loads_nothing(pytester, run):
    pytester.makepyfile(
        test_it="""
        import sys

        def test_light():
            from hilt.harness import ConfigError, DeviceError, Mismatch, Tolerance, UnsupportedModel
            assert "hilt.harness.plugin" in sys.modules
            assert not {"numpy", "onnx", "onnx_ir", "onnxruntime", "torch", "ethosu"} & set(sys.modules)
        """
    )
    result = run()
    result.assert_outcomes(passed=1)
    assert [
        line for line in result.outlines if "hilt" in line and not line.startswith(("plugins", "root"))
    ] == []


def test_fixture_that_is_asked_for_late_cannot_drop_targets(pytester):
    pytester.makepyfile("def test_late(request): request.getfixturevalue('hilt')")
    result = pytester.runpytest("--target=tosa-int,tosa-fp")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*must name `hilt` as an argument*"])


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_header_and_summary_name_the_engines(pytester, run, options):
    if options:
        pytest.importorskip("xdist")
    pytester.makepyfile(
        PRELUDE
        + """
def test_passes(hilt): hilt.check(conv(), sample())
def test_runs(hilt): hilt.run(conv(), sample())
def test_fails(hilt): hilt.check(conv(), sample(), tolerance=Tolerance(min_sqnr_db=90))
"""
    )
    result = run("--target", "corstone-300:model,tosa-int", *options)
    result.assert_outcomes(passed=4, failed=2)
    result.stdout.fnmatch_lines(["hilt: corstone-300:model (*functional model*)", "hilt: tosa-int (*)"])
    result.stdout.fnmatch_lines(
        [
            "=* hilt =*",
            "corstone-300:model (*no FVP or board)",
            "  1 check passed, 1 mismatch, 1 run without comparison",
            "  compared with ONNX Runtime, the TOSA reference model",
            "  passed with at most 0 steps from the reference; lowest SQNR against the source ??.? dB",
            "  1 passed on inputs that were also the calibration; other data may fare worse",
            "tosa-int (the TOSA reference model, integer profile)",
            "  1 check passed, 1 mismatch, 1 run without comparison",
            "  compared with ONNX Runtime",
            "  passed with lowest SQNR against the source ??.? dB",
            "  1 passed on inputs that were also the calibration; other data may fare worse",
        ],
        consecutive=True,
    )


def test_bad_input_and_crashes_fail_one_test_each_and_briefly(pytester, run):
    pytester.makepyfile(
        PRELUDE
        + """
from pathlib import Path
from hilt.targets.ethosu.vela import compiler
from hilt.targets.formats.tosa import reference
from hilt.passes.base.worker import run_isolated
from support.worker_calls import abort_after_printing

def saved(data, name="model.onnx"):
    Path(name).write_bytes(data)
    return name

def crash(function, *args, **options):
    run_isolated(abort_after_printing, "assertion failed", **options)

def test_truncated(hilt): hilt.check(saved(conv().SerializeToString()[:300]), sample())
def test_empty(hilt): hilt.check(saved(b""), sample())
def test_wrong_kind(hilt): hilt.check(saved(conv().SerializeToString(), "model.tflite"), sample())
def test_count(hilt): hilt.check(conv(), sample(), sample())
def test_shape(hilt): hilt.check(conv(), sample()[0])
def test_dtype(hilt): hilt.check(conv(), sample().astype(np.uint8))
def test_nan(hilt): hilt.check(conv(), sample(), calibration=[sample() * np.nan])
def test_unsupported(hilt): hilt.check(determinant(), sample(shape=(2, 3, 3)))

def test_missing_extra(hilt, monkeypatch):
    import zipfile
    with zipfile.ZipFile("model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
    monkeypatch.setitem(sys.modules, "torch", None)
    hilt.check("model.pt2", sample())

@pytest.mark.parametrize("module", [compiler, reference])
def test_crash(hilt, monkeypatch, module):
    monkeypatch.setattr(module, "run_isolated", crash)
    hilt.check(conv(), sample())

def test_after_all_that(hilt): hilt.check(conv(), sample())
"""
    )
    result = run("--target=corstone-300:model")
    result.assert_outcomes(passed=1, failed=11)
    result.stdout.fnmatch_lines(
        [
            "E *InputError: model.onnx is truncated*",
            "E *InputError: model.onnx is empty*",
            "E *InputError: model.tflite is not a TFLite model*",
            "E *InputError: *takes 1 input*but got 2*",
            "E *InputError: input 'x' has shape*add the batch axis",
            "E *InputError: input 'x' is uint8 but the model takes float32*",
            "E *InputError: *calibration sample 0 holds NaN*",
            "E *UnsupportedModel: corstone-300:model cannot run this model",
            "E *volume (Det): *",
            "E *ConfigError: *needs PyTorch*'torch' extra*",
            "E *ToolError: Vela crashed*",
            "E *assertion failed",
            "E *ToolError: the TOSA reference model crashed*",
            "  1 check passed, 11 errors",
        ]
    )
    result.stdout.no_re_match_line(r".*(harness|passes|targets)/\w+.*\.py:\d+")
    result.stdout.no_fnmatch_line("*above exception*")


def test_traceback_keeps_the_users_code_that_hilt_called(pytester):
    pytester.makepyfile("""
        from hilt.harness import ConfigError, connect

        class Lab:
            def __fspath__(self):
                raise ConfigError("no rig")

        def test_it():
            connect(lab=Lab())
    """)
    result = pytester.runpytest("--tb=short")
    result.stdout.fnmatch_lines(["*.py:8: in test_it", "*.py:5: in __fspath__", "E *ConfigError: no rig"])
    result.stdout.no_re_match_line(r".*(harness/|targets/|pathlib).*\.py:\d+")


@pytest.mark.parametrize(("seconds", "is_taken"), [("0", True), ("2.5", True), ("-1", False), ("'x'", False)])
def test_number_in_a_toml_file(pytester, seconds, is_taken):
    table = "pytest" if pytest.version_tuple >= (9,) else "pytest.ini_options"
    pytester.makepyprojecttoml(f"[tool.{table}]\nhilt_triage_seconds = {seconds}")
    status = pytest.ExitCode.NO_TESTS_COLLECTED if is_taken else pytest.ExitCode.USAGE_ERROR
    assert pytester.runpytest().ret == status


def test_default_target_is_announced_and_full_trace_shows_hilts_frames(pytester, run):
    pytester.makepyfile("def test_missing(hilt): hilt.run('absent.onnx')")
    run("--full-trace").stdout.fnmatch_lines(["hilt: tosa-int (*", "*harness/target.py:*"])
