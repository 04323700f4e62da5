"""`hilt validate`, on one real operator of Arm's suite and on small tests that are named as Arm's are."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hilt.fixtures import zoo
from hilt.harness import cli
from hilt.harness.validate import causes, suite
from hilt.harness.validate.privacy import scrubber
from hilt.passes.base.errors import ToolError
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.model_engine import ModelEngine
from hilt.targets.lab.discovery import find_lab
from hilt.targets.registry import TargetSpec, resolve
from support.conformance import TRUNCATING, replace_arms_tests

MODEL = "corstone-300:model"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "the cache"))


@pytest.fixture
def generated(tmp_path_factory, monkeypatch):
    return replace_arms_tests(tmp_path_factory, monkeypatch)


@pytest.fixture
def silicon(monkeypatch, generated):
    """Makes the target a device beside the NPU model. `alter` gets each of its runs of a test."""

    def install(alter, is_healthy=lambda: True):
        class Silicon(ModelEngine):
            runs_npu_model = False

            def witness(self):
                return ModelEngine(self.spec)

            def run(self, program, inputs):
                execution = super().run(program, inputs)
                if program.outputs[0].quantization:  # the health check
                    if not is_healthy():
                        raise DeviceError("no answer")
                    return execution
                return replace(execution, outputs=[alter(execution.outputs[0].copy())])

        monkeypatch.setattr(TargetSpec, "open", lambda spec, *_: Silicon(spec))

    return install


def validate(operators, target=MODEL):
    status = cli.main(["validate", "--target", target, "--operator", operators, "-o", "out"])
    return status, read_report()


def read_report():
    return json.loads(Path("out/validation.json").read_text())


def statuses(report):
    return [test["status"] for test in report["tests"]]


def test_arms_own_tests_are_made_without_an_active_environment(monkeypatch, capfd):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(zoo, "NAMES", zoo.SINGLE_OPS[:1])
    status, report = validate("zoo, CLZ")
    assert (status, report["version"], report["complete"], report["unfinished"]) == (0, 2, False, None)
    assert report["scope"].startswith("PARTIAL: the full level, for 2 of 54 operators (zoo, clz).")
    assert statuses(report) == ["passed"] * 11
    assert report["operators"]["clz"]["counts"]["passed"] == 10
    assert report["devices"][0]["engine"] == MODEL
    assert {"hilt", "ethos-u-vela", "tosa-tools", "tosa"} <= set(report["versions"])
    for text in (capfd.readouterr().out, Path("out/validation.md").read_text()):
        assert "| clz      |    10 |     10 |      0 |            0 |" in text


def test_operators_are_those_of_the_integer_profile():
    assert {"conv2d", "rescale", "const"} <= set(suite.operators())
    assert not {"exp", "cond_if", "matmul_t"} & set(suite.operators())  # float, an extension, TOSA 1.1


def test_known_causes_and_refusals_are_no_passes(generated):
    status, report = validate("arithmetic_right_shift,bitwise_not,cast,reverse,transpose")
    assert status == 0
    assert [(test["status"], test["cause"]) for test in report["tests"]] == [
        ("explained", "shift-rounds"),
        ("passed", None),
        *[("not_accepted", None)] * 2,
        ("explained", "cast-saturates"),
        ("explained", "reverse-pools-int32"),
        ("explained", "transpose-writes-constants"),
    ]
    assert "by up to 1 step" in report["tests"][0]["detail"]
    [reason] = report["operators"]["bitwise_not"]["compiler"]
    assert (reason["tests"], "could not run on NPU" in reason["reason"]) == (2, True)
    assert report["causes"]["cast-saturates"] in Path("out/validation.md").read_text()


def test_the_u85_has_causes_of_its_own(generated):
    status, report = validate("arithmetic_right_shift,cast,conv2d,reduce_min,reverse", "corstone-320:model")
    assert status == 0
    assert [test["cause"] or test["status"] for test in report["tests"]] == [
        *["passed"] * 3,
        "convolution-writes-constants",
        "reduction-writes-constants",
        "passed",
    ]


def test_a_run_in_which_nothing_passed_is_no_success(generated, capfd):
    assert validate("bitwise_not,cast")[0] == cli.Exit.UNSUPPORTED
    assert "nothing passed" in capfd.readouterr().out


def test_a_cause_is_for_one_version_of_vela(generated, monkeypatch):
    monkeypatch.setattr(causes, "VELA", "5.1.0")
    status, report = validate("cast")
    assert (status, statuses(report)) == (cli.Exit.MISMATCH, ["failed"])


def test_a_cause_is_for_one_symptom():
    expected = np.arange(40, dtype=np.int32).reshape(1, 40, 1, 1)
    late, split = expected + (expected >= 32), "transpose_conv2d_1x1_2x65536x1x1_i8xi8_acci32_st21_pad0000"
    assert causes.cause_of_wrong_result(split, late, expected) == "upscaled-blocks-misplaced"
    for name in (split, TRUNCATING, "cast_40_i32_outi16"):
        assert causes.cause_of_wrong_result(name, expected + 2, expected) is None
    for name in (split.replace("65536", "25"), split.replace("st21", "st11")):
        assert causes.cause_of_wrong_result(name, late, expected) is None


def test_a_cause_holds_on_silicon_that_agrees_with_the_model(silicon):
    silicon(lambda output: output)
    status, report = validate("arithmetic_right_shift,reverse")
    assert (status, statuses(report)) == (0, ["explained", "passed", "explained"])


def test_a_cause_hides_no_fault_of_silicon(silicon):
    def spoil(output):  # in a way that still looks like saturation
        output.flat[0] = ~output.flat[0]
        return output

    silicon(spoil)
    status, report = validate("cast")
    assert (status, statuses(report)) == (cli.Exit.MISMATCH, ["failed"])
    assert "NPU model gives other wrong values" in report["tests"][0]["detail"]


def test_wrong_results_get_a_few_bundles_and_the_next_run_removes_them(silicon):
    silicon(lambda output: output + 1)
    status, report = validate("abs")
    assert (status, statuses(report)) == (cli.Exit.MISMATCH, ["failed"] * 5)
    assert "15 of 15 values" in report["tests"][0]["detail"]
    assert "NPU model gives the expected values" in report["tests"][0]["detail"]
    bundles = [f"out/{test['bundle']}" for test in report["tests"] if test["bundle"]]
    assert len(bundles) == 2
    assert cli.main(["replay", bundles[0]]) == cli.Exit.MISMATCH
    validate("bitwise_not")
    assert not list(Path("out/replay").iterdir())


def fail(output):
    raise DeviceError("NPU fault")


def test_faults_in_a_row_end_an_operator(silicon):
    silicon(fail)
    status, report = validate("abs,bitwise_not")
    assert (status, report["complete"]) == (cli.Exit.BROKEN, False)
    assert statuses(report) == ["device_fault"] * 3 + ["not_run"] * 2 + ["not_accepted"] * 2


@pytest.mark.parametrize(("health", "expected"), [([False], []), ([True, False], ["device_fault"])])
def test_a_dead_device_ends_the_run(silicon, health, expected):
    silicon(fail, iter(health).__next__)
    status, report = validate("abs,cast")
    assert (status, statuses(report), report["complete"]) == (cli.Exit.BROKEN, expected, False)
    assert "failed its health check" in report["unfinished"]


def test_a_compiler_that_crashes_is_not_the_devices_fault(generated, monkeypatch):
    def crash(engine, program):
        raise ToolError(f"Vela crashed (Aborted); its log ends:\n    {hash(program)}")

    monkeypatch.setattr(ModelEngine, "prepare", crash)
    status, report = validate("arithmetic_right_shift")
    assert status == cli.Exit.UNSUPPORTED
    assert report["operators"]["arithmetic_right_shift"]["compiler"] == [
        {"status": "compiler_broke", "reason": "Vela crashed (Aborted)", "tests": 2}
    ]


def test_a_stopped_run_keeps_its_results(silicon):
    seen_by_a_kill = []

    def stop_in_the_cast(output):
        if output.dtype == np.int8:
            seen_by_a_kill.append(read_report())
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
        return output

    silicon(stop_in_the_cast)
    status, report = validate("abs,cast")
    assert (status, report["unfinished"]) == (cli.Exit.INTERRUPTED, "it was interrupted")
    for each in (report, *seen_by_a_kill):
        assert (each["complete"], statuses(each)) == (False, ["passed"] * 5)
    assert "INCOMPLETE" in Path("out/validation.md").read_text()


def test_the_cache_is_used_and_mended(generated):
    def content():
        tests = suite.tests_of("abs")
        return [(tests[name].graph, tests[name].inputs[0].tobytes()) for name in tests.names(suite.PROFILE)]

    expected = content()
    assert (content(), generated) == (expected, ["abs"])
    path, rng = suite.cache_path("abs"), np.random.default_rng(0)
    whole = path.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
        for at in rng.integers(len(whole), size=40)
    ]
    for damaged in (b"", whole[: len(whole) // 2], suite._generate("cast"), *flipped):
        path.write_bytes(damaged)
        assert content() == expected


def test_two_runs_may_fill_the_cache_at_once(generated, monkeypatch):
    archive = suite._generate("abs")
    monkeypatch.setattr(suite, "_generate", lambda operator: archive)
    with ThreadPoolExecutor(4) as pool:
        assert [len(each.names(suite.PROFILE)) for each in pool.map(suite.tests_of, ["abs"] * 8)] == [5] * 8
    assert [path.name for path in suite.cache_path("abs").parent.iterdir()] == ["abs.zip"]


def test_a_generator_that_fails_leaves_no_cache(monkeypatch, capfd):
    monkeypatch.setattr(suite, "_GENERATOR", "no_such_generator")
    status, report = validate("abs")
    assert (status, statuses(report), report["complete"]) == (cli.Exit.BROKEN, ["error"], False)
    assert not suite.cache_path("abs").exists()
    for text in (capfd.readouterr().out, Path("out/validation.md").read_text()):
        assert "No module named no_such_generator" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", MODEL, "--operator", "conv_2d"], "did you mean 'conv2d'?"),
        (["--target", MODEL, "--operator", ""], "--operator is empty"),
        (["--target", "tosa-int", "--operator", "abs"], "this engine is the reference model"),
        (["--target", "gpu:onnxruntime", "--operator", "abs"], "runs ONNX graphs"),
        (["--target", MODEL, "-o", "file/out"], "choose a folder with --output"),
    ],
)
def test_bad_arguments(capfd, arguments, words):
    Path("file").touch()
    assert cli.main(["validate", *arguments]) == cli.Exit.BAD_INPUT
    assert words in capfd.readouterr().err
    assert not Path("hilt-out").exists()


def test_a_labs_secrets_stay_at_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ci")
    Path("lab.toml").write_text(
        '[devices.mps3-a]\nplatform = "corstone-300"\nengine = "board"\nssh = "operator@rack1.invalid:2222"\n'
        'serial = "rfc2217://console.invalid:7001"\npower_cycle = ["pdu", "--password", "hunter2", "3"]\n'
    )
    scrub = scrubber(resolve("mps3-a", find_lab("lab.toml")))
    assert scrub("mps3-a: pdu --password hunter2 3 failed: bad hunter2; 3 tries; see /home/ci/log") == (
        "mps3-a: <power_cycle> failed: bad <power_cycle>; 3 tries; see ~/log"
    )
    assert scrub("rack1.invalid refused operator; console.invalid") == "<ssh> refused <ssh>; <serial>"


def test_the_report_is_scrubbed(silicon, monkeypatch):
    def leak(output):
        raise DeviceError("cannot open /home/ci/port")

    monkeypatch.setenv("HOME", "/home/ci")
    silicon(leak)
    validate("cast")
    for path in Path("out").glob("validation.*"):
        assert "cannot open ~/port" in path.read_text()
