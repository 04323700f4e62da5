"""Bundles from real failures, and `hilt replay` on them."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from hilt.harness import Mismatch, cli, connect
from hilt.targets.ethosu import engine as ethosu_engine
from hilt.targets.ethosu import model_engine
from support.bundles import TOO_STRICT, edited, manifest_of, mismatch_of
from support.integer_tflite import lstm
from support.small_models import SHAPE, conv, make_model, sample, two_heads

USERS_TESTS = """
import pytest
from hilt.harness import Mismatch
from hilt.harness.plugin.bundles import SEEDS
from support.bundles import TOO_STRICT
from support.small_models import conv, sample

def fail(hilt):
    hilt.check(conv(), sample(), tolerance=TOO_STRICT)

def test_kws(hilt, request):
    request.node.stash[SEEDS] = {"case": 7}
    fail(hilt)

@pytest.mark.parametrize("name", ["../a b", "../A b", "x" * 300])
def test_odd(hilt, name):
    fail(hilt)

def test_caught(hilt):
    with pytest.raises(Mismatch):
        fail(hilt)

@pytest.mark.xfail
def test_expected(hilt):
    fail(hilt)

@pytest.mark.hilt_xfail(stage="quantization", reason="too strict")
def test_known(hilt):
    fail(hilt)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    onnx.save(conv(), "conv.onnx")
    return lambda *args: (cli.main(args), "".join(capfd.readouterr()))


def test_plugin_writes_one_for_each_failed_test(pytester, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath / "tests"))
    pytester.makepyfile(test_it=USERS_TESTS)
    result = pytester.runpytest_subprocess("-n2", timeout=120)
    result.assert_outcomes(failed=4, passed=1, xfailed=2)
    result.stdout.fnmatch_lines(["E *  replay: hilt replay hilt-out/test_kws-tosa-int.zip"])
    names = [path.name for path in (pytester.path / "hilt-out").iterdir()]
    assert len({name.lower() for name in names}) == len(names) == 4
    assert max(map(len, names)) < 128
    assert manifest_of(pytester.path / "hilt-out/test_kws-tosa-int.zip")["seeds"] == {"case": 7}


def test_check_prints_a_command_that_works_with_the_labs_settings(command):
    Path("my lab.toml").write_text(
        '[devices.a]\nplatform="corstone-300"\nengine="model"\nmemory_mode="Sram_Only"'
    )
    options = ["--min-sqnr-db=90", "--seed=3", "--target=a", "--lab=my lab.toml", "-o", "my out"]
    _, output = command("check", "conv.onnx", *options)
    line = output.partition("  replay: ")[2].strip()
    assert line == "hilt replay 'my out/conv-a.zip' --lab 'my lab.toml'"
    for words in (shlex.split(line)[1:], ["replay", "my out/conv-a.zip"]):
        status, output = command(*words)
        assert status == 1
        for part in (
            "--seed 3",
            "Sram_Only (as recorded)",
            "recorded: mismatch; now: mismatch",
            "the same as",
        ):
            assert part in output


def test_folder_that_cannot_be_written_hides_nothing(command):
    status, output = command("check", "conv.onnx", "--min-sqnr-db=90", "-o", "conv.onnx")
    assert status == 1
    assert "(required: 90)" in output
    assert "replay: no bundle: cannot write to conv.onnx" in output


def test_fault_of_the_device_is_gone_on_a_sound_one(command, monkeypatch):
    compile_segment = ethosu_engine.compile_segment

    def swapped(*arguments):
        compiled = compile_segment(*arguments)
        return replace(compiled, outputs=compiled.outputs[::-1])

    with monkeypatch.context() as patch:
        patch.setattr(ethosu_engine, "compile_segment", swapped)
        mismatch_of("corstone-300:model", two_heads(), sample()).save_bundle("new/b.zip")
        assert command("replay", "new/b.zip")[0] == 1
    for options in ([], ["--target=tosa-int"]):
        status, output = command("replay", "new/b.zip", *options)
        assert status == 0
        assert "recorded: mismatch; now: passed" in output
        assert "of 320 values differ from the recorded ones" in output


def test_smallest_subgraph_is_replayed_too(command, monkeypatch):
    run_compiled = model_engine.run_compiled

    def with_a_flipped_bit(*arguments):
        execution = run_compiled(*arguments)
        execution.outputs[0].flat[0] ^= 64
        return execution

    monkeypatch.setattr(model_engine, "run_compiled", with_a_flipped_bit)
    nodes = [onnx.helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(3)]
    weights = {f"w{i}": sample(i + 1, (3, 3, 1, 1)) for i in range(3)}
    model = make_model(nodes, {"t0": SHAPE}, {"t3": SHAPE}, **weights)
    mismatch_of("corstone-300:model", model, sample()).save_bundle("b.zip")
    status, output = command("replay", "b.zip")
    assert status == 1
    assert "smallest failing subgraph\n  recorded: mismatch; now: mismatch\n  outputs: the same" in output


def test_model_with_state_gets_its_earlier_inputs(command, tmp_path):
    model = lstm(tmp_path / "lstm.tflite")
    first, second = np.random.default_rng(0).integers(-128, 128, (2, 1, 3, 7), np.int8)
    with connect("corstone-300:model") as target:
        stale = target.run(model, first)
        with pytest.raises(Mismatch) as caught:
            target.check(model, second, expected=stale)
    caught.value.save_bundle("b.zip")
    status, output = command("replay", "b.zip")
    assert status == 1
    assert "after 1 earlier run(s)\n  recorded: mismatch; now: mismatch\n  outputs: the same" in output
    assert "differs from the expected outputs" in output.partition("now: mismatch")[2]


def test_other_targets_and_foreign_text(command):
    mismatch_of("tosa-int", conv(), sample(), tolerance=TOO_STRICT).save_bundle("b.zip")
    status, output = command("replay", "b.zip", "--target=tosa-fp")
    assert (status, "TOSA of the integer profile" in output) == (3, True)

    def from_another_lab(manifest):
        manifest["target"] |= {"name": "corstone-300:board", "device": "mps3\x1b[2J"}
        manifest["message"] += "\x1b]0;title\x07\x9b\r"
        manifest["versions"]["ethos-u-vela"] = "0.1"

    edited("b.zip", "theirs.zip", from_another_lab)
    status, output = command("replay", "theirs.zip")
    assert status == 2
    assert "is not available here" in output
    assert "--target corstone-300:model" in output
    assert output.replace("\n", "").isprintable()
    status, output = command("replay", "theirs.zip", "--target=corstone-300:model")
    assert (status, "(recorded: 0.1)" in output) == (1, True)
