"""Arm's prebuilt runners, unmodified, on QEMU. With HILT_WHOLE_REGRESSION=1 every model runs on each."""

import os

import numpy as np
import pytest

from hilt.fixtures import zoo
from hilt.harness import ConfigError, DeviceError, Mismatch, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.harness.errors import failure_of
from hilt.passes.frontends.load import load
from stand_ins.board import write_lab
from support import integer_tflite, pte_files
from support.bundles import TOO_STRICT, mismatch_of
from support.graphs import normal
from support.runners import ARMS, arms_keys, connect_to, lab_with
from support.small_models import conv, sample, two_heads
from support.tflite_files import Graph

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

IS_WHOLE = bool(os.environ.get("HILT_WHOLE_REGRESSION"))
TFLM = ["tflm", "tflm-u65"]
MODELS = """mlperf_kws_int8 dtln_lstm_int8 hello_world_int8 mlperf_ad_int8 mlperf_ic_int8 mlperf_vww_int8
    mobilenet_v2_int8 person_detect seanet_transpose_conv_int16"""
SAMPLES = """pte-two-delegates pte-channels-last pte-many-ports tflite-detection tflite-cpu-between
    pte-float-io pte-int16 pte-int8-io pte-cortex-m-qdq tflite-cpu-int8"""
X = normal(*pte_files.SHAPE)


def sliced(names, count):
    return list(names)[: None if IS_WHOLE else count]


def assert_equals_model(tmp_path, runner, model, *inputs, **options):
    with connect_to(tmp_path, arms_keys(runner)) as target, connect(f"{ARMS[runner][1]}:model") as modelled:
        found, right = (each.check(model, *inputs, **options) for each in (target, modelled))
    for actual, expected in zip(found.outputs, right.outputs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert not found.host_nodes
    assert "cycles" not in found.metrics
    return found


@pytest.mark.parametrize("runner", TFLM)
@pytest.mark.parametrize("name", sliced(zoo.NETWORKS, 2))
def test_a_network_of_the_zoo(tmp_path, runner, name):
    case = zoo.build(name)
    found = assert_equals_model(tmp_path, runner, case.model, *case.inputs, calibration=case.calibration)
    assert found.metrics["estimated_cycles"]


@pytest.mark.parametrize("runner", TFLM)
@pytest.mark.parametrize("name", sliced(MODELS.split(), 2))
def test_a_published_model(test_data, tmp_path, runner, name):
    path, rng = test_data / "models" / name / "model.tflite", np.random.default_rng(0)
    inputs = [
        np.resize(spec.valid_values, spec.shape).astype(spec.dtype)
        if spec.valid_values
        else rng.integers(-40, 40, spec.shape, spec.dtype)
        for spec in load(path).inputs
    ]
    assert_equals_model(tmp_path, runner, path, *inputs)


@pytest.mark.parametrize("name", sliced(SAMPLES.split(), 5))
def test_a_file_that_ships(test_data, tmp_path, name):
    folder, is_pte = test_data / "shipped" / name, name.startswith("pte")
    model, source = ("model.pte", "quantized.pt2") if is_pte else ("model_vela.tflite", "model.tflite")
    inputs = [np.load(path) for path in sorted(folder.glob("input_0_*.npy"))]
    runner = "executorch" if is_pte else "tflm"
    assert_equals_model(tmp_path, runner, folder / model, *inputs, source=folder / source)


def test_boots_in_a_row_never_hang(tmp_path):
    with connect_to(tmp_path, arms_keys("tflm", timeout=30)) as target:
        net = target.deploy(two_heads(), sample(), calibration=[sample(n) for n in range(8)])
        assert {net.check(sample(n % 8)).max_steps for n in range(200 if IS_WHOLE else 8)} == {0}


def with_cpu_operator(folder):
    g, shape = Graph(), (1, 4, 5, 8)
    x = g.input(shape, "int8", 0.05)
    x = g.op("ADD", x, x, out=g.tensor(shape, "int8", 0.08), options="Add")
    y = g.op("L2_NORMALIZATION", x, out=g.tensor(shape, "int8", 2**-7, name="unit"), options="L2Norm")
    return g.returns(y).save(folder), np.random.default_rng(0).integers(-90, 90, shape, np.int8)


def test_cpu_operators_need_leave_and_then_run_on_the_device(tmp_path):
    path, x = with_cpu_operator(tmp_path)
    with connect_to(tmp_path, arms_keys("tflm")) as target:
        with pytest.raises(UnsupportedModel, match=r'(?s)unit \(L2_NORMALIZATION\).*fallback="host"'):
            target.deploy(path, x)
        net = target.deploy(path, x, fallback="host")
        assert [(layer.op, layer.on_device) for layer in net.layers] == [
            ("ADD", True),
            ("L2_NORMALIZATION", False),
        ]
        result = net.check(x)
        assert (result.max_steps, result.host_nodes) == (0, ())
        assert "Operator 1: L2_NORMALIZATION" in target.session.engine.take_log()
        assert target.check(net.save(tmp_path / "out"), x, source=path).max_steps == 0


def test_a_missing_kernel_is_quoted_and_no_mismatch(tmp_path):
    path, x = integer_tflite.running_sum(tmp_path / "m.tflite"), np.ones((1, 6), np.int8)
    with connect_to(tmp_path, arms_keys("tflm")) as target:
        with pytest.raises(UnsupportedModel, match=r"(?s)\(runner\): it says.*VAR_HANDLE.*ERROR - "):
            target.check(path, x, fallback="host")
        assert not target.session.roster.incidents


def test_an_arena_that_is_too_small_is_quoted(tmp_path):
    g, shape = Graph(), (1, 512, 512, 8)
    x, y = (g.input(shape, "int8", 0.05) for _ in range(2))
    path = g.returns(g.op("ADD", x, y, out=g.tensor(shape, "int8", 0.1), options="Add")).save(tmp_path)
    with connect_to(tmp_path, arms_keys("tflm")) as target, pytest.raises(UnsupportedModel) as caught:
        target.run(path, *np.zeros((2, *shape), np.int8), sram_bytes=8 << 20)
    assert "Failed to resize buffer" in str(caught.value)


def test_state_is_not_lost_silently(tmp_path):
    path = integer_tflite.lstm(tmp_path / "m.tflite")
    x = np.random.default_rng(0).integers(-100, 100, (1, 3, 7), np.int8)
    with connect_to(tmp_path, arms_keys("tflm")) as target:
        target.check(path, x)
        with pytest.raises(UnsupportedModel, match="state from the last run is lost"):
            target.check(path, x)


def test_each_runtime_takes_only_its_own_files(tmp_path):
    path = pte_files.two_delegates().save(tmp_path)
    for runner, model, x, words in (
        ("tflm", path, X, "has TFLite Micro, which runs .tflite files"),
        ("executorch", conv(), sample(), "has ExecuTorch, which runs .pte files"),
    ):
        with connect_to(tmp_path, arms_keys(runner)) as target, pytest.raises(UnsupportedModel, match=words):
            target.deploy(model, x)


def test_a_runner_for_another_npu_names_the_cure(tmp_path):
    keys = arms_keys("tflm", platform="corstone-300-u65-256")
    with connect_to(tmp_path, keys) as target, pytest.raises(DeviceError, match="correct `platform`"):
        target.run(conv(), sample())


def test_unlike_runtimes_are_no_pool(tmp_path):
    plain = {"platform": "corstone-300", "engine": "qemu"}
    for other in (arms_keys("executorch"), plain):
        lab = write_lab(tmp_path / "lab.toml", {"a": arms_keys("tflm"), "b": other})
        with pytest.raises(ConfigError, match=r"differ in runtime.*--target=a,b"):
            connect("corstone-300:qemu", lab=lab)


@pytest.mark.parametrize("runner", ["tflm", "executorch"])
def test_doctor_and_devices_try_it(tmp_path, runner, capsys):
    lab = str(lab_with(tmp_path, arms_keys(runner)))
    assert main(["doctor", "--target", "device", "--lab", lab]) == main(["devices", "--lab", lab]) == 0
    assert "mlek_inference_runner.axf on QEMU" in capsys.readouterr().out


def test_triage_does_not_blame_the_runner_for_the_quantizer(tmp_path):
    error = mismatch_of(
        "device", conv(), sample(), lab=lab_with(tmp_path, arms_keys("tflm")), tolerance=TOO_STRICT
    )
    assert failure_of(error).diagnosis.stage == "quantization"


def test_triage_clears_the_runner_of_a_wrong_file(tmp_path):
    path, x = with_cpu_operator(tmp_path)
    with connect_to(tmp_path, arms_keys("tflm")) as target:
        shipped = target.deploy(path, x, fallback="host").save(tmp_path / "out")
        scale = np.float32(0.08).tobytes()
        path.write_bytes(path.read_bytes().replace(scale, np.float32(0.02).tobytes()))
        with pytest.raises(Mismatch, match="it is not the runner"):
            target.check(shipped, x, source=path)
