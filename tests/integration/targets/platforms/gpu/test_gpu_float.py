"""gpu:cuda and gpu:onnxruntime, on their CPU devices.

A slice of the regression suite runs through a real SSH server. With HILT_WHOLE_REGRESSION=1 all of it does.
"""

import os
import subprocess
import sys
import venv
from dataclasses import replace

import numpy as np
import onnx
import pytest

from generators import cuda_bundle
from hilt.fixtures import zoo
from hilt.harness import ConfigError, DeviceError, Mismatch, UnsupportedModel, connect
from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import InputError
from hilt.targets.lab.remote.session import Agent
from hilt.targets.platforms.gpu.float_engine import FloatEngine
from hilt.targets.platforms.gpu.float_settings import precision_of, runtime_settings
from hilt.targets.platforms.gpu.keys import OnnxRuntimeEntry
from stand_ins.board import write_lab
from stand_ins.sshd import sshd
from support.checkout import ROOT
from support.float_gpus import CUDA, OLDEST_ONNX_RUNTIME, ON_CPU, ONNX_RUNTIME, connect_to, with_onnxruntime
from support.graphs import model, normal
from support.lowering import prepare

pytest.importorskip("torch", reason="needs the torch extra")

SLICE = ["tests/regression/test_zoo.py", "-k", "resnet8 or outputs"]
X = normal(3, 5)


def relu():
    return model("y = Relu (x)", {"x": X})


def devices_of_regression_suite(tmp_path, entries, part):
    with sshd(tmp_path / "host") as server:
        host = {"ssh": server.alias, "python": sys.executable}
        lab = write_lab(tmp_path / "lab.toml", {name: host | keys for name, keys in entries.items()})
        tests = ["tests/regression"] if os.environ.get("HILT_WHOLE_REGRESSION") else part
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        command += [f"--target={','.join(entries)}", f"--hilt-lab={lab}", f"--basetemp={tmp_path / 'inner'}"]
        env = os.environ | server.env
        done = subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=3600, check=False
        )
        print(done.stdout[-8000:], done.stderr)
        assert done.returncode == 0
        assert server.logins() > 0
    return [line for line in done.stdout.splitlines() if "ran on CPU" in line]


def test_regression_suite_over_ssh(tmp_path):
    devices = devices_of_regression_suite(tmp_path, ON_CPU, SLICE)
    assert sorted(line[-4:] for line in devices) == ["bf16", "fp16", "fp32", "fp32"]


def test_regression_suite_on_the_oldest_onnx_runtime(tmp_path):
    with_rms_norm = ["tests/regression/test_pytorch_networks.py", "-k", "decoder_block and int8"]
    entries = {"old": with_onnxruntime(OLDEST_ONNX_RUNTIME)}
    (device,) = devices_of_regression_suite(tmp_path, entries, with_rms_norm)
    assert f"ONNX Runtime {OLDEST_ONNX_RUNTIME}" in device


@pytest.mark.parametrize(
    ("name", "lowest", "highest"), [("fp32", 100, float("inf")), ("fp16", 55, 80), ("bf16", 37, 60)]
)
def test_result_shows_the_precision_device_and_latency(tmp_path, name, lowest, highest):
    case = zoo.build("conv")
    with connect_to(tmp_path, ON_CPU[name]) as target:
        result = target.check(case.model, *case.inputs)
    # The ceiling shows that the narrower type was really used. In fp32 both runtimes may agree exactly.
    assert lowest < result.sqnr_db <= highest
    assert result.device.startswith("CPU")
    assert result.device.endswith(name)
    assert result.metrics["latency_ms"] > 0


@pytest.mark.parametrize(("name", "gain"), [("fp32", 1.001), ("ort", 1.001), ("fp16", 1.01), ("bf16", 1.07)])
def test_wrong_layer_is_caught(tmp_path, monkeypatch, name, gain):
    run = FloatEngine.run

    def with_wrong_weights(engine, program, inputs):
        proto = onnx.load_from_string(program.data)
        first = next(node for node in proto.graph.node if node.op_type == "Conv")
        for tensor in proto.graph.initializer:
            if tensor.name in first.input[1:]:
                scaled = onnx.numpy_helper.to_array(tensor) * np.float32(gain)
                tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, tensor.name))
        return run(engine, replace(program, data=proto.SerializeToString()), inputs)

    monkeypatch.setattr(FloatEngine, "run", with_wrong_weights)
    case = zoo.build("conv_relu")
    with connect_to(tmp_path, ON_CPU[name]) as target, pytest.raises(Mismatch, match="blame: device"):
        target.check(case.model, *case.inputs)


def test_program_stays_loaded(tmp_path, monkeypatch):
    with connect_to(tmp_path, ON_CPU["fp32"]) as target:
        target.check(relu(), X)
        monkeypatch.delattr(Agent, "put")
        np.testing.assert_array_equal(target.run(relu(), -X)[0], np.maximum(-X, 0))


@pytest.mark.parametrize("name", ["gpu:cuda", "gpu:onnxruntime"])
def test_no_gpu_is_an_error(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    onnx.save(relu(), "relu.onnx")
    command = [sys.executable, "-c", "from hilt.harness.cli import main; raise SystemExit(main())"]
    done = subprocess.run(
        [*command, "check", "relu.onnx", "--target", name],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 4
    assert "in the lab file to run without a GPU" in done.stderr


@pytest.mark.parametrize(("name", "package"), [("fp32", "torch"), ("ort", "onnxruntime")])
def test_missing_runtime_names_the_package_and_the_key(tmp_path, name, package):
    venv.create(tmp_path / "bare", symlinks=True)
    keys = ON_CPU[name] | {"python": str(tmp_path / "bare" / "bin" / "python")}
    message = f"cannot import the package {package}.*lab key `python`"
    with pytest.raises(DeviceError, match=message), connect_to(tmp_path, keys) as target:
        target.check(relu(), X)


@pytest.mark.parametrize("name", ["fp32", "ort"])
def test_index_out_of_range_is_the_inputs_fault(tmp_path, name):
    inputs = {"x": X, "z": np.int64([1, 3])}
    with connect_to(tmp_path, ON_CPU[name]) as target, pytest.raises(InputError):
        target.run(model("y = Gather (x, z)", inputs), *inputs.values())


def test_refused_node_can_run_on_the_host(tmp_path):
    x = normal(4, 3, 3)
    proto = model("a = Tanh (x)  b = Det (a)  y = Sigmoid (b)", {"x": x})
    with connect_to(tmp_path, ON_CPU["bf16"]) as target:
        with pytest.raises(UnsupportedModel, match="Det"):
            target.check(proto, x)
        assert [node.op for node in target.check(proto, x, fallback="host").host_nodes] == ["Det"]


@pytest.mark.parametrize("name", ["gpu:cuda", "gpu:onnxruntime"])
def test_tosa_file_is_refused(tmp_path, name):
    path = tmp_path / "relu.tosa"
    path.write_bytes(prepare(relu(), [X], None, Capabilities("tosa-fp", "fp")).segment.data)
    with connect(name) as target, pytest.raises(UnsupportedModel, match="run it on tosa-fp"):
        target.check(path, X)


def test_quantized_tflite_is_refused(test_data):
    with connect("gpu:cuda") as target, pytest.raises(UnsupportedModel, match="Pass the float model"):
        target.check(test_data / "models" / "hello_world_int8" / "model.tflite", [[1.0]])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (CUDA | {"device": "gpu0"}, "device: must be"),
        (CUDA | {"precision": "int8"}, "precision: .*'bf16'"),
        (ONNX_RUNTIME | {"provider": "ROCm"}, "provider: .*'TensorRT'"),
    ],
)
def test_bad_key(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=message):
        connect_to(tmp_path, keys)


@pytest.mark.parametrize(
    "options", [{"device_type": "AUTO"}, {"device_type": "HETERO:GPU,CPU"}, {"use_tf32": 1}]
)
def test_provider_options_hide_no_fall_back(options):
    with pytest.raises(ValueError, match="provider_options"):
        OnnxRuntimeEntry(**ONNX_RUNTIME, provider_options=options)


@pytest.mark.parametrize(
    ("keys", "precision", "options"),
    [
        ({}, "fp32", {"use_tf32": "0"}),
        ({"provider": "CUDAExecutionProvider", "tf32": True}, "tf32", {"use_tf32": "1"}),
        ({"provider": "cpu", "tf32": True}, "fp32", {}),
        (
            {"provider": "tensorrt", "provider_options": {"trt_fp16_enable": True}},
            "fp16",
            {"trt_fp16_enable": "True"},
        ),
        ({"provider": "OpenVINO"}, "fp32", {"device_type": "GPU", "precision": "FP32"}),
    ],
)
def test_precision_follows_the_provider(keys, precision, options):
    entry = OnnxRuntimeEntry(**ONNX_RUNTIME, **keys)
    assert (precision_of(entry), runtime_settings(entry)["options"]) == (precision, options)


def test_bundle_runs_on_its_own_and_can_fail(tmp_path):
    cuda_bundle.write(tmp_path, ["relu", "conv"])
    with np.load(tmp_path / "relu.expected.npz") as expected:
        wrong = expected["arr_0"] * 1.1
    np.savez(tmp_path / "relu.expected.npz", wrong)
    done = subprocess.run(
        [sys.executable, tmp_path, "cpu"], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 1
    assert done.stdout.count("1 of 2 passed") == done.stdout.count("dB relu") == 3
