"""The data files of `hilt check` and `hilt lower`: calibration, expected outputs and their raw types."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from hilt.harness import cli
from support.small_models import SHAPE, conv, make_model, sample

SAMPLES = sample(1, (4, *SHAPE)) * 1.5


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs a line of `hilt`; gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(model := conv(), "conv.onnx")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "open.onnx")
    np.save("x.npy", sample())
    np.save("all.npy", SAMPLES)
    return lambda line: (cli.main(line.split()), "".join(capfd.readouterr()))


def input_scales(command, arguments):
    status, text = command(f"lower {arguments}")
    assert status == 0, text
    return [float(each) for each in re.findall(r"^input .* scale (\S+),", text, re.MULTILINE)]


def scale_of(values):
    return pytest.approx((values.max() - values.min()) / 255, rel=1e-5)


def test_calibration_in_every_form_gives_the_scale_of_its_range(command):
    for number, each in enumerate(SAMPLES):
        np.save(f"{number}.npy", each)
        each.tofile(f"{number}.bin")
    np.savez("all.npz", x=SAMPLES)
    SAMPLES.astype(np.float64).tofile("all.bin")
    for files in (
        "all.npy",
        "all.npz",
        "0.npy 1.npy 2.bin --calibration 3.bin",
        "all.bin --calibration-type FLOAT64",
    ):
        assert input_scales(command, f"conv.onnx --input x.npy --calibration {files}") == [scale_of(SAMPLES)]


def test_calibration_of_two_inputs(command):
    onnx.save(
        make_model([helper.make_node("Add", "ab", "y")], {"a": SHAPE, "b": SHAPE}, {"y": SHAPE}), "m.onnx"
    )
    np.savez("first.npz", a=SAMPLES, b=sample())
    np.savez("second.npz", sample(), sample() * 3)
    wanted = [scale_of(SAMPLES), scale_of(sample() * 3)]
    assert input_scales(command, "m.onnx --calibration first.npz second.npz") == wanted
    assert input_scales(command, "m.onnx --calibration all.npy x.npy --calibration second.npz") == wanted
    status, text = command("lower m.onnx --calibration all.npy --calibration x.npy")
    assert status == 2
    assert "after a --calibration of their own" in text


def test_each_target_gets_the_calibration_and_the_expected_outputs(command):
    (y,) = onnxruntime.InferenceSession("conv.onnx").run(None, {"x": sample()})
    y.astype(np.float64).tofile("y.bin")
    np.save("negated.npy", -y)
    np.save("tiny.npy", SAMPLES / 100)
    check = "check conv.onnx --input x.npy --target tosa-fp,tosa-int"
    status, text = command(f"{check} --calibration all.npy --expected y.bin --expected-type float64")
    assert (status, text.count("passed: compared with ONNX Runtime and the expected outputs")) == (0, 2)
    assert "calibrated on all.npy" in text
    status, text = command(f"{check} --expected negated.npy")
    assert (status, text.count("differs from the expected outputs")) == (1, 2)
    status, text = command(f"{check} --calibration tiny.npy")
    assert (status, text.count("Mismatch")) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("conv.onnx --expected x.npy", "--expected needs --input"),
        (
            "open.onnx --input x64.bin",
            r"x64\.bin .* \(the size gives 1 as float64, 2 as float32, .*--input-type",
        ),
        ("open.onnx --input pixels.bin", r"pixels\.bin .* 1 as float32, .* 4 as int8\).*--input-type"),
        ("open.onnx --input pixels.bin --input-type uint8", "is uint8 but the model takes float32"),
        (
            "conv.onnx --calibration x64.bin",
            r"calibration: x64\.bin .* number of samples.*--calibration-type",
        ),
        ("open.onnx --input two.npy --calibration x64.bin", r"calibration: x64\.bin .*--calibration-type"),
        ("conv.onnx --input x.npy --expected x64.bin", r"x64\.bin holds 1,008 bytes.*--expected-type"),
    ],
)
def test_files_that_could_be_misread(command, arguments, words):
    sample().astype(np.float64).tofile("x64.bin")
    np.abs(SAMPLES).astype(np.uint8).tofile("pixels.bin")
    np.save("two.npy", SAMPLES[:2, 0])
    status, text = command(f"check {arguments}")
    assert status == 2
    assert re.search(words, text)


def test_a_raw_file_of_a_stated_type_checks_as_its_npy_does(command):
    sample().astype(np.float64).tofile("x.bin")
    (_, plain), (status, raw) = (
        command(f"check open.onnx --input {each}") for each in ("x.npy", "x.bin --input-type float64")
    )
    assert (status, raw) == (0, plain.replace("x.npy", "x.bin, read as float64[1, 3, 6, 7]"))


def test_made_up_inputs_are_said_to_calibrate(command):
    assert "random inputs from seed 0, calibrated on them and 7 more" in command("check conv.onnx")[1]


@pytest.mark.parametrize("on_inputs", [True, False])
def test_a_result_that_was_calibrated_on_its_inputs_says_so(command, on_inputs):
    status, text = command("check conv.onnx --input x.npy" + ("" if on_inputs else " --calibration all.npy"))
    assert status == 0, text
    assert ("--calibration" in text) == on_inputs
