"""gpu:vulkan on this machine's lavapipe."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hilt.harness import Mismatch, connect
from hilt.passes.base.errors import ConfigError, UnsupportedModel
from hilt.passes.base.storage import BOOL, INT8, INT32
from hilt.passes.emit.tosa.writer import Writer
from hilt.targets.errors import DeviceError
from hilt.targets.lab.remote.session import agent_for
from hilt.targets.platforms.gpu import vulkan
from hilt.targets.platforms.gpu.vulkan_device import VulkanDevice, choose
from hilt.targets.registry import resolve
from stand_ins.board import write_lab
from support.graphs import model, normal

pytest.importorskip("model_converter", reason="needs the vulkan extra")

X = np.array([[5, -7, 90], [1, 2, -3]], np.int32)
Y = np.array([[4, 8, -15], [16, 2, -42]], np.int32)


def saved(writer, folder):
    (folder / "model.tosa").write_bytes(writer.serialize())
    return folder / "model.tosa"


def open_gpu(folder, **keys):
    entry = {"platform": "gpu", "engine": "vulkan", "device": "LLVMpipe"} | keys
    return connect("gpu", lab=write_lab(folder / "lab.toml", {"soft": entry}))


@pytest.fixture
def difference(tmp_path):
    writer = Writer()
    x, y = (writer.add_input((2, 3), INT32) for _ in range(2))
    writer.add_output(writer.add_operator("SUB", [x, y], (2, 3), INT32))
    return saved(writer, tmp_path)


def test_bare_gpu_is_vulkan_with_integers():
    spec = resolve("gpu")
    assert (spec.name, spec.capabilities.profile) == ("gpu:vulkan", "int")


def test_ports_of_every_sort_keep_their_order(tmp_path):
    writer = Writer()
    x, _, y = (writer.add_input((2, 3), dtype) for dtype in (INT32, INT8, INT32))
    scalar = writer.add_input((), INT32)
    writer.add_output(writer.add_operator("GREATER", [x, y], (2, 3), BOOL))
    writer.add_output(writer.add_operator("ABS", [scalar], (), INT32))
    writer.add_output(writer.add_operator("SUB", [x, y], (2, 3), INT32))
    with open_gpu(tmp_path) as gpu:
        result = gpu.check(saved(writer, tmp_path), X, X.astype(np.int8), Y, np.int32(-25))

    assert [each.tolist() for each in result.outputs] == [(X > Y).tolist(), 25, (X - Y).tolist()]
    assert result.device.startswith("llvmpipe (software), Mesa ")
    assert result.metrics["latency_ms"] > 0


def test_output_that_is_never_written_fails(tmp_path, difference, monkeypatch):
    agent = agent_for(None)

    def write_elsewhere(function, *args, real=agent.call, **keys):
        if function == "vulkan.run":
            program, scenario, contents, *rest = copy.deepcopy(args)
            output = scenario["resources"][-1]["tensor"]
            scenario["resources"].append({"tensor": {key: output[key] for key in output if key != "dst"}})
            output["uid"] = "untouched"
            args = (program, scenario, [*contents, contents[-1]], *rest)
        return real(function, *args, **keys)

    monkeypatch.setattr(agent, "call", write_elsewhere)
    with open_gpu(tmp_path) as gpu, pytest.raises(Mismatch, match="left 6 of 6 values untouched"):
        gpu.run(difference, X, Y)


def test_output_that_equals_the_filling_is_written(tmp_path, difference, monkeypatch):
    monkeypatch.setattr(vulkan, "_noise", lambda port: X - Y)
    with open_gpu(tmp_path) as gpu:
        assert gpu.check(difference, X, Y).max_steps == 0


def test_refusal_names_the_node(tmp_path):
    writer = Writer()
    x = writer.add_input((2, 3), INT32)
    writer.source = "fine"
    x = writer.add_operator("CAST", [writer.add_operator("SUB", [x, x], (2, 3), INT32)], (2, 3), INT8)
    writer.source = "bytes"
    writer.add_output(writer.add_operator("SUB", [x, x], (2, 3), INT8))
    with open_gpu(tmp_path) as gpu, pytest.raises(UnsupportedModel, match="must be") as raised:
        gpu.run(saved(writer, tmp_path), X)

    assert [(each.node, each.op) for each in raised.value.refusals] == [("bytes", "SUB")]


def test_quantized_tflite_is_refused(test_data):
    with pytest.raises(UnsupportedModel, match=r"quantized \.tflite"):
        connect("gpu:vulkan").run(
            test_data / "models/hello_world_int8/model.tflite", np.zeros((1, 1), np.int8)
        )


def test_run_after_a_timeout_works(tmp_path, difference, monkeypatch):
    with open_gpu(tmp_path) as gpu:
        with monkeypatch.context() as patch:
            patch.setattr(vulkan, "convert", lambda *a, real=vulkan.convert: real(*a[:2], 60))
            with (
                open_gpu(tmp_path, timeout=0.001) as hasty,
                pytest.raises(DeviceError, match="did not finish"),
            ):
                hasty.run(difference, X, Y)
        np.testing.assert_array_equal(gpu.run(difference, X, Y)[0], X - Y)


def test_host_without_the_runtime_is_told_the_cure(tmp_path, difference):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True, timeout=60)
    python = str(Path(tmp_path, "bare", "bin", "python"))
    with open_gpu(tmp_path, python=python) as gpu, pytest.raises(DeviceError) as raised:
        gpu.run(difference, X, Y)
    agent_for(None, python).close()

    assert "pip install 'ai-ml-sdk-scenario-runner==0.11.*' 'ai-ml-emulation" in str(raised.value)


def test_absent_device_is_not_replaced(tmp_path, difference):
    with open_gpu(tmp_path, device="Imaginary") as gpu, pytest.raises(DeviceError, match=r"only .*'llvmpipe"):
        gpu.run(difference, X, Y)


@pytest.mark.parametrize("keys", [{}, {"device": "LLVM"}])
def test_lab_device_does_not_run_in_software_unasked(tmp_path, difference, keys):
    lab = write_lab(
        tmp_path / "lab.toml", {"gpu1": {"platform": "gpu", "engine": "vulkan", "retries": 0} | keys}
    )
    with connect("gpu1", lab=lab) as gpu, pytest.raises(DeviceError, match=r'no GPU.*device = "llvmpipe"'):
        gpu.run(difference, X, Y)


def test_without_a_lab_device_software_runs_and_is_named(difference):
    assert "in software if it has no GPU" in resolve("gpu:vulkan").description
    with connect("gpu:vulkan") as gpu:
        assert gpu.check(difference, X, Y).device.startswith("llvmpipe (software)")


def test_runner_that_takes_another_device_is_an_error(tmp_path, difference, monkeypatch):
    monkeypatch.setattr(vulkan, "choose", lambda *_: VulkanDevice("Imaginary", "discrete", "1:2", "3"))
    with open_gpu(tmp_path) as gpu, pytest.raises(DeviceError, match=r"took '.*' and not 'Imaginary'"):
        gpu.run(difference, X, Y)


def test_named_device_hides_other_drivers():
    agent = agent_for(None)
    names = [device["name"] for device in agent.call("vulkan.survey", timeout_s=60)["devices"]]
    variables = agent.call("vulkan.only", next(n for n in names if "llvmpipe" in n), timeout_s=60)
    assert Path(variables["VK_DRIVER_FILES"]).name.startswith("lvp_icd")


def test_a_gpu_comes_before_software():
    soft, built_in, card = (VulkanDevice(kind, kind, "", "") for kind in ("cpu", "integrated", "discrete"))
    assert choose([soft, built_in, card], None, "host") is card
    assert choose([soft, built_in], None, "host") is built_in
    assert choose([soft, card], "CPU", "host") is soft
    assert choose([soft, card], None, "host", allows_software=False) is card
    with pytest.raises(DeviceError, match="mesa-vulkan-drivers"):
        choose([], None, "host")


def test_unknown_profile_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"profile: .*'int' or 'fp'"):
        open_gpu(tmp_path, profile="fp16")


@pytest.fixture
def lacking(monkeypatch):
    """Features that the survey then says that every device lacks."""
    agent, features = agent_for(None), []

    def call(function, *args, real=agent.call, **keys):
        reply = real(function, *args, **keys)
        if function == "vulkan.survey":
            reply["devices"] = [device | {"lacks": features} for device in reply["devices"]]
        return reply

    monkeypatch.setattr(agent, "call", call)
    return features


def test_device_without_float64_refuses_only_what_needs_it(tmp_path, difference, lacking):
    lacking.append("shaderFloat64")
    x = normal(2, 3)
    body = "[clipped] a = Clip (x, low)  b = Sin (a)  [padded] y = Pad (b, pads)"
    with open_gpu(tmp_path, profile="fp") as gpu:
        with pytest.raises(UnsupportedModel, match="shaderFloat64") as raised:
            gpu.check(model(body, {"x": x}, low=0.5, pads=[0, 1, 0, 2]), x)
        assert gpu.check(difference, X, Y).max_steps == 0
    refused = [(each.node, each.op) for each in raised.value.refusals]
    assert refused == [("clipped", "CLAMP"), ("padded", "PAD")]


def test_device_without_what_all_shaders_need_is_an_error(tmp_path, difference, lacking):
    lacking.append("shaderInt64")
    with (
        open_gpu(tmp_path, retries=0) as gpu,
        pytest.raises(DeviceError, match=r"llvmpipe.* lacks shaderInt64"),
    ):
        gpu.run(difference, X, Y)


def test_survey_finds_lavapipe_complete_and_float64_in_arms_shaders():
    survey = agent_for(None).call("vulkan.survey", timeout_s=60)
    assert next(each["lacks"] for each in survey["devices"] if "llvmpipe" in each["name"]) == []
    assert survey["uses_float64"]


def test_a_device_that_runs_everything_comes_first():
    soft, built_in = (VulkanDevice(kind, kind, "", "") for kind in ("cpu", "integrated"))
    partial = VulkanDevice("partial", "discrete", "", "", ["shaderFloat64"])
    useless = VulkanDevice("useless", "discrete", "", "", ["shaderInt8"])
    assert choose([useless, partial, built_in, soft], None, "host", allows_software=False) is built_in
    assert choose([useless, partial, soft], None, "host", allows_software=False) is partial
    assert choose([useless, partial, soft], None, "host") is partial
    with pytest.raises(DeviceError, match="lacks shaderInt8"):
        choose([useless, soft], None, "host")
    assert choose([partial, built_in], "partial", "host") is partial
