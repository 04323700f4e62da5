"""The `hilt` command."""

import pickle
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from hilt.harness import cli
from hilt.harness.cli import doctor
from hilt.passes.base.worker import run_isolated
from hilt.targets.formats.tosa import reference as tosa_reference
from support.small_models import conv, determinant, sample
from support.worker_calls import abort_after_printing


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `hilt` in a folder that holds conv.onnx and x.npy; gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    onnx.save(conv(), "conv.onnx")
    np.save("x.npy", sample())
    return lambda *args: (cli.main(args), *capfd.readouterr())


def test_installed_command(command):
    Path("conv.onnx").rename("my Model.ONNX")
    script = Path(sysconfig.get_path("scripts"), "hilt")
    args = [script, "check", "my Model.ONNX", "--target", "corstone-300"]
    done = subprocess.run(args, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    for words in (
        "seed 0",
        "corstone-300:model",
        "0 steps from the TOSA reference model",
        "estimated_cycles",
    ):
        assert words in done.stdout


def test_random_inputs_follow_the_seed(command):
    first, again, other = (command("check", "conv.onnx", *seed) for seed in ([], [], ["--seed=1"]))
    assert first == again
    assert first[1].splitlines()[-1] != other[1].splitlines()[-1]
    assert "steps" not in first[1]  # tosa-int has no device to compare


@pytest.mark.parametrize(
    "form", [lambda x: x.astype(">f4"), np.asfortranarray, lambda x: x.astype(np.float64)]
)
def test_input_files_as_users_save_them(command, form):
    plain = command("check", "conv.onnx", "--input", "x.npy")
    np.save("x.npy", form(sample()))
    assert command("check", "conv.onnx", "--input", "x.npy") == plain
    assert plain[0] == 0


def test_input_formats_give_one_result(command):
    np.savez_compressed("x.npz", x=sample())
    sample().astype("<f4").tofile("X.BIN")
    plain = command("check", "conv.onnx", "--input", "x.npy")
    for name, note in (("x.npz", ""), ("X.BIN", ", read as float32[1, 3, 6, 7]")):
        expected = plain[1].replace("x.npy", name + note)
        assert command("check", "conv.onnx", "--input", name) == (0, expected, "")


def test_mismatch_on_one_target_leaves_the_others_checked(command):
    status, out, err = command("check", "conv.onnx", "--target=tosa-int,tosa-fp", "--min-sqnr-db=80")
    assert status == 1
    assert err.startswith("Mismatch: output 'y' on tosa-int differs from ONNX Runtime")
    assert out.count("passed") == 1


def test_weak_check_warns(command):
    np.save("x.npy", sample() * 0)
    status, _, err = command("check", "conv.onnx", "--input", "x.npy", "--target=tosa-fp")
    assert status == 0
    assert err.startswith("warning: output 'y' on tosa-fp is constant")


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def write_bad_files():
    model, array = Path("conv.onnx").read_bytes(), Path("x.npy").read_bytes()
    for name, data in {
        "cut.onnx": model[:300],
        "empty.onnx": b"",
        "conv.tflite": model,
        "cut.npy": array[:-9],
        "empty.npy": b"",
        "header.npy": array.replace(b"'shape': (", b"'shape': [", 1),
        "huge.npy": array.replace(b"(1, 3, 6, 7), }" + b" " * 12, b"(1000000000000, 3, 6, 7), }", 1),
        "pickle.npy": pickle.dumps(Touches()),
    }.items():
        Path(name).write_bytes(data)
    np.save("objects.npy", np.array([Touches()]))
    np.save("text.npy", np.array(["a"]))
    np.savez("many.npz", sample(), sample())
    np.save("shape.npy", sample()[..., 1:])
    np.save("bytes.npy", sample().astype(np.int8))
    np.save("nan.npy", sample() * np.nan)
    onnx.save(determinant(), "det.onnx")


@pytest.mark.parametrize("verb", ["check", "lower"])
@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("absent.onnx", 2, "does not exist"),
        ("cut.onnx", 2, "truncated"),
        ("empty.onnx", 2, "is empty"),
        ("conv.tflite", 2, "not a TFLite model"),
        ("conv.onnx --target corstone300", 2, "did you mean 'corstone-300'"),
        ("conv.onnx --input x.npy x.npy", 2, "but got 2"),
        ("conv.onnx --input x.npy --input x.npy", 2, "but got 2"),
        ("conv.onnx --input shape.npy", 2, "[1, 3, 6, 6] but the model takes [1, 3, 6, 7]"),
        ("conv.onnx --input bytes.npy", 2, "int8 but the model takes float32"),
        ("conv.onnx --input nan.npy", 2, "NaN"),
        ("conv.onnx --input text.npy", 2, "not an array of numbers"),
        ("conv.onnx --input absent.npy", 2, "absent.npy is not a file"),
        *(
            (f"conv.onnx --input {name}", 2, f"{name} is not a whole .npy file")
            for name in (
                "cut.npy",
                "empty.npy",
                "header.npy",
                "huge.npy",
                "pickle.npy",
                "objects.npy",
            )
        ),
        ("conv.onnx --input many.npz", 2, "holds 'arr_0', 'arr_1' but the model's inputs are 'x'"),
        ("det.onnx", 3, "volume (Det)"),
    ],
)
def test_bad_input(command, verb, args, status, words):
    write_bad_files()
    given, _, err = command(verb, *args.split())
    assert given == status
    assert words in err
    assert len(err.splitlines()) <= 3
    assert not Path("unpickled").exists()


def test_missing_extra(command, monkeypatch):
    with zipfile.ZipFile("model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
    monkeypatch.setitem(sys.modules, "torch", None)
    status, _, err = command("check", "model.pt2")
    assert status == 2
    assert "'torch' extra" in err


def test_crash_of_a_tool(command, monkeypatch):
    def crash(function, *args, **options):
        run_isolated(abort_after_printing, "assertion failed", **options)

    monkeypatch.setattr(tosa_reference, "run_isolated", crash)
    status, _, err = command("check", "conv.onnx")
    assert status == 4
    assert err.startswith("ToolError: the TOSA reference model crashed")


def test_lower_writes_stages_that_run_and_a_tosa_that_checks(command):
    folder = Path("hilt-out/conv")
    folder.mkdir(parents=True)
    (folder / "notes.onnx").write_text("the user's")

    status, out, _ = command("lower", "conv.onnx", "--input", "x.npy")
    assert status == 0
    assert "input 'x': int8[1, 3, 6, 7], scale" in out
    stages = sorted(folder.glob("conv.*.onnx"))
    assert len(stages) > 3
    assert set(folder.glob("[!.]*")) == {*stages, folder / "conv.tosa", folder / "notes.onnx"}
    as_written = onnxruntime.SessionOptions()  # its fused int8 kernels overflow on some CPUs
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected, *staged = (
        onnxruntime.InferenceSession(path, as_written).run(None, {"x": sample()})[0]
        for path in ("conv.onnx", *stages)
    )
    for output in staged:
        np.testing.assert_allclose(output, expected, atol=0.02 * abs(expected).max())

    assert command("check", str(folder / "conv.tosa"), "--target=corstone-300")[0] == 0
    assert "nothing to lower" in command("lower", str(folder / "conv.tosa"))[2]


def test_interrupted_lower_leaves_the_last_result_alone(command, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    command("lower", "conv.onnx", "-o", "out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr("hilt.harness.cli.stages.Stages.add_program", interrupt)
    assert command("lower", "conv.onnx", "-o", "out", "--seed=1")[0] == 130
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_lower_into_a_file(command):
    status, _, err = command("lower", "conv.onnx", "-o", "x.npy")
    assert status == 2
    assert "cannot write to x.npy" in err


def test_doctor(command):
    status, out, _ = command("doctor")
    assert status == 0
    for target in ("tosa-int", "tosa-fp", "corstone-300:model"):
        assert re.search(rf"  {target} .*\n    ok: a convolution agrees", out)


@pytest.mark.parametrize(
    ("package", "status", "words"), [("torch", 0, "pytest-hilt[torch]"), ("ethos-u-vela", 4, "MISSING")]
)
def test_doctor_on_a_missing_package(command, monkeypatch, package, status, words):
    monkeypatch.setattr(doctor, "_version", lambda name: None if name == package else "1.0")
    given, out, _ = command("doctor", "--target=tosa-fp")
    assert given == status
    assert words in out
