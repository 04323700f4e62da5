"""`connect`, `run` and `check`, without the plugin."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from hilt.fixtures import zoo
from hilt.harness import (
    ConfigError,
    DeviceError,
    Mismatch,
    Tolerance,
    UnsupportedModel,
    WeakCheckWarning,
    connect,
)
from hilt.passes import pipeline
from hilt.passes.base.capabilities import Capabilities
from hilt.targets.engine import Execution
from hilt.targets.ethosu.model_engine import ModelEngine
from hilt.targets.formats.tosa import reference as tosa_reference
from support.lowering import prepare
from support.small_models import SHAPE, conv, make_model, sample

REFERENCE, SOURCE = "the TOSA reference model", "ONNX Runtime"


def from_onnx_runtime(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def lowered(folder, profile):
    job = prepare(conv(), [sample()], None, Capabilities("test", profile))
    (folder / "conv.tosa").write_bytes(job.segment.data)
    return folder / "conv.tosa", job.device_inputs()[0]


@pytest.mark.parametrize(
    ("name", "engine", "compared_with"),
    [
        ("tosa-int", "tosa-int", (SOURCE,)),
        ("corstone-300", "corstone-300:model", (REFERENCE, SOURCE)),
        ("corstone-300-u65-256:model", "corstone-300-u65-256:model", (REFERENCE, SOURCE)),
    ],
)
def test_result(name, engine, compared_with):
    with connect(name) as target:
        result = target.check(conv(), sample())
        (ran,) = target.run(conv(), sample())

    expected = from_onnx_runtime(conv(), sample())
    assert (result.engine, result.compared_with, result.max_steps) == (engine, compared_with, 0)
    assert (ran.dtype, ran.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(result.outputs[0], ran, strict=True)
    np.testing.assert_array_equal(result.reference[0], ran, strict=True)
    assert result.sqnr_db == pytest.approx(10 * np.log10((expected**2).sum() / ((ran - expected) ** 2).sum()))
    assert ("estimated_cycles" in result.metrics) == name.startswith("corstone")


def test_reference_model_runs_once_when_it_is_the_engine(monkeypatch):
    tools, run_isolated = [], tosa_reference.run_isolated

    def counting(*args, tool, **options):
        tools.append(tool)
        return run_isolated(*args, tool=tool, **options)

    monkeypatch.setattr(tosa_reference, "run_isolated", counting)
    with connect("tosa-int") as target:
        target.check(conv(), sample())
    assert tools == [REFERENCE]


def test_calibration_that_misses_the_inputs_blames_quantization_and_run_does_not_mind():
    narrow = [sample(seed) / 10 for seed in range(3)]
    with connect("corstone-300:model") as target:
        target.run(conv(), sample(), calibration=narrow)
        with pytest.raises(Mismatch, match=r"(?s)ONNX Runtime\n  SQNR .*clipped: x .*blame: quantization"):
            target.check(conv(), sample(), calibration=narrow)
        target.check(conv(), sample(), calibration=narrow, tolerance=Tolerance(min_sqnr_db=1))


def test_float_defaults_pass_mobilenet_and_catch_one_wrong_layer(monkeypatch):
    case = zoo.build("mobilenet_v2")
    wrong = zoo.build("mobilenet_v2").model
    filters = [tensor for tensor in wrong.graph.initializer if len(tensor.dims) == 4]
    middle = filters[len(filters) // 2]
    middle.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(middle) * np.float32(1.01), middle.name))
    wrong_program = prepare(wrong, case.inputs, None, Capabilities("tosa-fp", "fp")).segment

    with connect("tosa-fp") as target:
        assert target.check(case.model, *case.inputs).sqnr_db > 90
        monkeypatch.setattr(pipeline, "lower", lambda *args, **options: wrong_program)
        with pytest.raises(Mismatch, match="blame: a lowering pass"):
            target.check(case.model, *case.inputs)


def test_constant_output_warns_at_the_callers_line():
    relu = make_model([helper.make_node("Relu", ["x"], ["y"])], {"x": SHAPE}, {"y": SHAPE})
    with connect("tosa-int") as target, pytest.warns(WeakCheckWarning, match=r"'y' .* is constant") as caught:
        target.check(relu, -abs(sample()))
    assert caught[0].filename == __file__


def test_float64_input_gives_the_float32_result():
    with connect("tosa-int") as target:
        (wide,), (narrow,) = (target.run(conv(), sample().astype(kind)) for kind in (np.float64, np.float32))
    np.testing.assert_array_equal(wide, narrow, strict=True)


def test_tosa_file_is_checked_on_a_device_but_not_against_itself(tmp_path):
    path, x = lowered(tmp_path, "int")
    with connect("corstone-300:model") as target:
        result = target.check(path, x)
    assert result.compared_with == (REFERENCE,)
    with connect("tosa-int") as target:
        np.testing.assert_array_equal(target.run(path, x)[0], result.outputs[0], strict=True)
        with pytest.raises(ConfigError, match="nothing to check"):
            target.check(path, x)


@pytest.mark.parametrize("name", ["tosa-int", "corstone-300:model"])
def test_float_tosa_file_is_refused_by_integer_targets(tmp_path, name):
    path, x = lowered(tmp_path, "fp")
    with connect(name) as target, pytest.raises(UnsupportedModel, match=r"float32 input.*run it on tosa-fp"):
        target.run(path, x)


def test_outputs_of_the_wrong_form_are_the_devices_fault(monkeypatch):
    monkeypatch.setattr(ModelEngine, "run", lambda *args: Execution([np.zeros(160, np.int8)]))
    with connect("corstone-300:model") as target, pytest.raises(DeviceError, match=r"int8\[160\]"):
        target.check(conv(), sample())


def test_misuse():
    with connect() as target, pytest.raises(ConfigError, match=r"must be a hilt\.harness\.Tolerance"):
        target.check(conv(), sample(), tolerance=0.1)
    with pytest.raises(ConfigError, match="is closed"):
        target.run(conv(), sample())
