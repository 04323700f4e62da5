"""Published TFLite models on the Ethos-U model, judged by TFLite Micro or, if they are float, by LiteRT."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from hilt.harness import ConfigError, Mismatch, Tolerance, UnsupportedModel, WeakCheckWarning, connect
from hilt.passes.frontends.load import load
from hilt.targets.ethosu import engine as ethosu_engine
from hilt.targets.formats.tflite import reference as references
from support.tflite_inputs import FLOAT_MODELS, waves

needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs the tflite extra")
needs_litert = pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="needs the tflite extra")

# The centre and amplitude of inputs. Noise over the whole int8 range would saturate the classifiers.
MODELS = {
    "hello_world_int8": (0, 50),
    "mlperf_ad_int8": (20, 40),
    "mlperf_ic_int8": (0, 20),
    "mlperf_kws_int8": (83, 4),
    "mlperf_vww_int8": (0, 60),
    "person_detect": (0, 60),
    "mobilenet_v2_int8": (-14, 50),
}


@pytest.fixture
def target():
    with connect("corstone-300:model") as target:
        yield target


@pytest.fixture(params=["corstone-300:model", "corstone-320:model"])
def each_npu(request):
    with connect(request.param) as target:
        yield target


@pytest.fixture
def case(test_data):
    def build(name, seed=0):
        """The model's path, and a smooth input with some noise on it."""
        path = test_data / "models" / name / "model.tflite"
        shape, (centre, amplitude) = load(path).inputs[0].shape, MODELS[name]
        rng = np.random.default_rng(seed)
        phases = np.tensordot(rng.normal(0, 0.2, (4, len(shape))), np.indices(shape), 1)
        pattern = np.sin(phases + seed).sum(axis=0) / 2 + rng.normal(0, 0.1, shape)
        return path, np.clip(centre + amplitude * pattern, -128, 127).astype(np.int8)

    return build


def pretend_absent(monkeypatch, *modules):
    monkeypatch.setattr(references, "find_spec", lambda name: None if name in modules else find_spec(name))


@needs_micro
@pytest.mark.filterwarnings("error::hilt.harness.WeakCheckWarning")
@pytest.mark.parametrize("name", MODELS)
def test_model_agrees_with_tflite_micro(each_npu, case, name):
    results = [each_npu.check(*case(name, seed)) for seed in range(2 if name.startswith("mobilenet") else 4)]

    outputs = np.stack([result.outputs[0] for result in results])
    assert {result.compared_with for result in results} == {("TFLite Micro",)}
    assert outputs.dtype == np.int8
    assert len(np.unique(outputs, axis=0)) == len(results)
    assert np.isin(outputs, (-128, 127)).mean() < 0.5


@needs_micro
@pytest.mark.filterwarnings("error::hilt.harness.WeakCheckWarning")
def test_int16_transposed_convolution(each_npu, test_data):
    path = test_data / "models" / "seanet_transpose_conv_int16" / "model.tflite"
    for seed in range(3):
        x = waves(seed, (1, 1, 40, 32), 0, 1000).astype(np.int16)
        [y] = each_npu.check(path, np.int32([1, 4, 82, 16]), x).outputs
        assert len(np.unique(y)) > 1000
        assert np.isin(y, (-32768, 32767)).mean() < 0.01


@needs_litert
@pytest.mark.filterwarnings("error::hilt.harness.WeakCheckWarning")
@pytest.mark.parametrize("platform", ["tosa-fp", "tosa-int", "corstone-300:model", "corstone-320:model"])
@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_float_model_agrees_with_litert(test_data, name, platform):
    path, sample = test_data / "models" / name / "model.tflite", FLOAT_MODELS[name]
    calibration = [sample(seed) for seed in range(100, 132)]
    with connect(platform) as target:
        results = [target.check(path, sample(seed), calibration=calibration) for seed in range(3)]

    outputs = np.concatenate([result.outputs[0] for result in results])
    assert all(result.compared_with[-1].startswith("LiteRT's reference kernels") for result in results)
    assert len(np.unique(outputs, axis=0)) == len(results)
    assert np.abs(outputs).max(axis=1).min() < 0.99, "every answer is certain"


@needs_micro
def test_flipped_weight_byte_is_caught(target, case, monkeypatch):
    compile_segment = ethosu_engine.compile_segment

    def flip(*args):
        compiled = compile_segment(*args)
        constants = bytearray(compiled.constants)
        constants[len(constants) // 10] ^= 0xFF
        return replace(compiled, constants=bytes(constants))

    monkeypatch.setattr(ethosu_engine, "compile_segment", flip)
    with pytest.raises(Mismatch, match=r"differs from TFLite Micro\n.*\(allowed: 1\)"):
        target.check(*case("mlperf_kws_int8"))


@needs_litert
@pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")
@pytest.mark.parametrize("name", ["mlperf_ad_int8", "person_detect"])
def test_litert_stands_in_and_the_result_says_so(target, case, monkeypatch, name):
    pretend_absent(monkeypatch, "tflite_micro")
    assert target.check(*case(name)).compared_with == ("LiteRT's reference kernels",)


@needs_litert
def test_litert_is_admitted_to_be_inexact(target, case, monkeypatch):
    pretend_absent(monkeypatch, "tflite_micro")
    with pytest.raises(Mismatch, match="LiteRT rounds differently"):
        target.check(*case("mlperf_ad_int8"), tolerance=Tolerance(max_steps=0))
    with pytest.warns(WeakCheckWarning, match=r"passed [2-9] steps from LiteRT's .* install tflite-micro"):
        [target.check(*case("mlperf_ad_int8", seed)) for seed in range(8)]


def test_without_a_reference_check_names_the_extra_and_run_works(target, case, monkeypatch):
    pretend_absent(monkeypatch, "tflite_micro", "ai_edge_litert")
    with pytest.raises(ConfigError, match=r"pytest-hilt\[tflite\]"):
        target.check(*case("mlperf_ad_int8"))
    assert target.run(*case("mlperf_ad_int8"))[0].shape == (1, 640)


@pytest.mark.parametrize("reference", [references.TFLITE_MICRO, references.LITERT], ids=["micro", "litert"])
@needs_micro
@needs_litert
def test_no_state_carries_over_between_runs(test_data, reference):
    program = load(test_data / "models" / "dtln_lstm_int8" / "model.tflite").segment
    x = np.random.default_rng(0).integers(-128, 128, program.inputs[0].shape, dtype=np.int8)
    np.testing.assert_array_equal(reference.run(program, [x])[0], reference.run(program, [x])[0])


def test_vela_compiled_model_runs_but_cannot_be_checked(target, test_data):
    folder = test_data / "golden" / "kws_cnn_small-u55-128"
    x = np.fromfile(folder / "input.bin", np.int8).reshape(load(folder / "model.tflite").inputs[0].shape)
    assert target.run(folder / "model.tflite", x)[0].tobytes() == (folder / "expected.bin").read_bytes()
    with pytest.raises(ConfigError, match=r"already compiled by Vela.*use `run`"):
        target.check(folder / "model.tflite", x)


@pytest.mark.parametrize("name", ["tosa-int", "tosa-fp"])
def test_tosa_targets_refuse_quantized_tflite(case, name):
    with connect(name) as target, pytest.raises(UnsupportedModel, match="run it on corstone-300"):
        target.check(*case("mlperf_ad_int8"))
