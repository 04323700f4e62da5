"""`check(..., expected=)`, against values from ONNX Runtime, arithmetic and Arm's published vectors."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from hilt.harness import Mismatch, Tolerance, connect
from hilt.harness.case_files.data import expected_outputs, open_case
from hilt.harness.options import with_defaults
from hilt.passes.base.errors import InputError
from support.integer_tflite import Builder
from support.small_models import make_model, sample, two_heads

STORED = np.arange(-30, 30, 10, dtype=np.int8).reshape(2, 3)
REAL = (STORED.astype(np.float32) - 3) * 0.5


@pytest.fixture(scope="module")
def heads():
    return onnxruntime.InferenceSession(two_heads().SerializeToString()).run(None, {"x": sample()})


@pytest.fixture
def npu():
    with connect("corstone-300:model") as target:
        yield target


@pytest.fixture
def relu(tmp_path):
    """A quantized ReLU with float edges; it stores max(STORED, 3)."""
    builder = Builder()
    x, y = (builder.tensor((2, 3), "float32") for _ in range(2))
    a, b = (builder.tensor((2, 3), "int8", 0.5, 3) for _ in range(2))
    for name, before, after in (("QUANTIZE", x, a), ("RELU", a, b), ("DEQUANTIZE", b, y)):
        builder.op(name, [before], [after])
    builder.save(tmp_path / "relu.tflite", [x], [y])
    return tmp_path / "relu.tflite"


@pytest.mark.parametrize("name", ["tosa-int", "tosa-fp"])
def test_real_outputs(heads, name):
    with connect(name) as target:
        result = target.check(two_heads(), sample(), expected=heads)
        assert result.compared_with == ("ONNX Runtime", "the expected outputs")
        for wrong in (heads[::-1], [heads[0], heads[1] * np.nan]):
            with pytest.raises(Mismatch, match=r"'scores' on \S+ differs from the expected outputs"):
                target.check(two_heads(), sample(), expected=wrong)


def test_outputs_that_cannot_be_compared(heads):
    with connect("tosa-fp") as target:
        for expected, words in [
            (heads[0], r"has 2 output\(s\)"),
            ([heads[0], heads[1][0]], r"'scores' has shape \[8, 4, 5\] but the model gives \[1, 8, 4, 5\]"),
            ([heads[0], heads[1].astype(np.int8)], "'scores' is int8"),
            ([heads[0], "scores.npy"], "not an array of numbers"),
        ]:
            with pytest.raises(InputError, match=words):
                target.check(two_heads(), sample(), expected=expected)


def test_stored_integers_are_held_to_steps(npu, relu):
    off = np.maximum(STORED, 3) + 2
    with pytest.raises(Mismatch, match="by up to 2 steps"):
        npu.check(relu, REAL, expected=off)
    npu.check(relu, REAL, expected=off, tolerance=Tolerance(max_steps=2))


@pytest.mark.parametrize(("given", "zero"), [(REAL, 0), (STORED, 3)], ids=["model's type", "device's type"])
def test_raw_files_in_either_type(npu, relu, tmp_path, given, zero):
    x, y = tmp_path / "x.bin", tmp_path / "y.bin"
    given.tofile(x)
    case = open_case(relu, [x], 0, options=with_defaults({}))
    np.testing.assert_array_equal(case.inputs[0], REAL, strict=True)
    np.maximum(given, zero).tofile(y)
    npu.check(case.source, *case.inputs, expected=expected_outputs([y]))
    given.tofile(y)
    with pytest.raises(Mismatch, match="differs from the expected outputs"):
        npu.check(case.source, *case.inputs, expected=expected_outputs([y]))


def test_calibration_files_of_two_inputs(tmp_path):
    add = helper.make_node("Add", ["a", "b"], ["y"])
    onnx.save(make_model([add], {"a": (2, 3), "b": (2, 3)}, {"y": (2, 3)}), tmp_path / "add.onnx")
    a, b = sample(1, (5, 2, 3)), sample(2, (5, 2, 3))
    a.tofile(tmp_path / "a.bin")
    np.save(tmp_path / "b.npy", b)
    files = [tmp_path / "a.bin", tmp_path / "b.npy"]
    case = open_case(
        tmp_path / "add.onnx", [], 0, [files], calibration_type=["float32"], options=with_defaults({})
    )
    np.testing.assert_array_equal(list(case.options["calibration"]), list(zip(a, b, strict=True)))
    with pytest.raises(InputError, match="go in a list of their own"):
        list(
            open_case(
                tmp_path / "add.onnx", [], 0, [files[:1], files[1:]], options=with_defaults({})
            ).options["calibration"]
        )


def test_compiled_model_has_only_the_expected_outputs(npu, test_data):
    folder = test_data / "golden" / "kws_cnn_small-u55-128"
    x, y = (np.fromfile(folder / name, np.int8)[None] for name in ("input.bin", "expected.bin"))
    assert npu.check(folder / "model.tflite", x, expected=y).compared_with == ("the expected outputs",)
    npu.check(folder / "model.tflite", x, expected=(y + 128.0) / 256)
    y[0, 0] += 1
    with pytest.raises(Mismatch, match="1 of 12 values, by up to 1 step"):
        npu.check(folder / "model.tflite", x, expected=y)
