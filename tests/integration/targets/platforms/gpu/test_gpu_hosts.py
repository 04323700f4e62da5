"""What the float engines make of a host's runtime: an old ONNX Runtime, and PyTorch's settings and GPUs."""

import json
import subprocess
import zipfile
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from hilt.harness import DeviceError, Mismatch, Tolerance
from hilt.harness.cli import main
from hilt.passes.base.capabilities import Capabilities
from hilt.targets.lab.remote.agent import cuda_driver, onnx_session
from hilt.targets.lab.remote.agent.runtime_failure import Failure
from hilt.targets.platforms.gpu.cuda_program import describe
from stand_ins.board import write_lab
from support.checkout import ROOT
from support.float_gpus import OLDEST_ONNX_RUNTIME, ON_CPU, connect_to, with_onnxruntime
from support.graphs import model, normal, run
from support.lowering import prepare

torch = pytest.importorskip("torch", reason="needs the torch extra")

X = normal(2, 3, 6, 8)
SUMS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


def rms_norm():
    return model("y = RMSNormalization (x, gamma)", {"x": X}, gamma=normal(8))


@pytest.fixture
def interpreter(tmp_path):
    """Loads an RMS norm in this process, whose settings are put back afterwards."""
    from hilt.targets.lab.remote.agent import cuda_interpreter

    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    switches = [(matmul, name) for name in (*SUMS, "allow_fp16_accumulation", "allow_tf32")]
    before = [(owner, name, getattr(owner, name)) for owner, name in [*switches, (cudnn, "allow_tf32")]]
    program = prepare(rms_norm(), [X], None, Capabilities("gpu:cuda", "fp", format="onnx")).segment
    (tmp_path / "program").write_bytes(describe(program.data))
    settings = {"device": "cpu", "precision": "fp16", "tf32": False}
    yield lambda **keys: cuda_interpreter.Interpreter(str(tmp_path / "program"), settings | keys)
    for setting in before:
        setattr(*setting)


@pytest.fixture
def listed_gpu(monkeypatch):
    """PyTorch lists a GPU without bf16, on which nothing can run."""
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    answers = {"is_available": True, "device_count": 1, "get_device_name": "Xavier", "set_device": None}
    for name, answer in (answers | {"is_bf16_supported": False}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    def start():
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "_lazy_init", start)


def test_oldest_onnx_runtime_runs_rms_norm_beside_windows(tmp_path):
    body = """a = RMSNormalization (x, gamma)  b = Pad (a, pads, fill)
        c = MaxPool <kernel_shape = [2, 2]> (b)  y = ConvTranspose (c, weight)"""
    constants = {"gamma": normal(8), "pads": [0, 0, 1, 0, 0, 0, 0, 2], "weight": normal(3, 4, 2, 3)}
    with connect_to(tmp_path, with_onnxruntime(OLDEST_ONNX_RUNTIME)) as target:
        result = target.check(model(body, {"x": X}, fill=0.5, **constants), X)
    assert result.sqnr_db > 100
    assert "ONNX Runtime 1.18.0" in result.device


def test_older_onnx_runtime_is_refused(tmp_path):
    message = r"ONNX Runtime 1\.17\.3 is too old.*1\.18.*lab key `python`"
    with (
        pytest.raises(DeviceError, match=message),
        connect_to(tmp_path, with_onnxruntime("1.17.3")) as target,
    ):
        target.check(model("y = Relu (x)", {"x": X}), X)


def test_provider_that_cannot_start_is_named_though_onnx_runtime_retries(tmp_path):
    """1.18 answers a provider's error with a second try, on other providers and without the options."""
    proto = model("y = Relu (x)", {"x": X})
    proto.ir_version, proto.opset_import[0].version = 8, 18
    onnx.save(proto, tmp_path / "relu.onnx")
    script = f"""
import json, sys
sys.path.append({str(ROOT / "targets" / "lab" / "remote")!r})
from agent import onnx_session
onnx_session._PROVIDERS["OpenVINO"] = "BrokenProvider", ""
onnx_session.onnxruntime.get_available_providers = lambda: ["BrokenProvider"]
try:
    onnx_session.Session("relu.onnx", dict(provider="OpenVINO", options=dict()))
except onnx_session.Failure as failure:
    print(json.dumps([failure.blame, str(failure)]))
"""
    command = [with_onnxruntime(OLDEST_ONNX_RUNTIME)["python"], "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True)
    blame, message = json.loads(done.stdout.splitlines()[-1])
    assert blame == "device"
    assert "Unknown Provider Type: BrokenProvider" in message


def test_cuda_provider_is_not_loaded_without_a_driver(monkeypatch):
    def load(name):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(cuda_driver, "ctypes", SimpleNamespace(CDLL=load))
    monkeypatch.setattr(
        onnx_session.onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"]
    )
    with pytest.raises(Failure, match=r"NVIDIA's driver \(libcuda\.so\.1\)"):
        onnx_session.Session("unread.onnx", {"provider": "CUDA", "options": {}})


def test_pytorch_sums_in_float32(interpreter):
    matmul, names = torch.backends.cuda.matmul, (*SUMS, "allow_fp16_accumulation")
    for name in names:
        setattr(matmul, name, True)
    interpreter()
    assert [name for name in names if getattr(matmul, name)] == []


def test_switches_that_an_old_pytorch_lacks_are_left_alone(interpreter, monkeypatch):
    class Switches:
        __slots__ = ("allow_fp16_reduced_precision_reduction", "allow_tf32")

        def __getattr__(self, name):
            raise AssertionError(f"Unknown attribute {name}")

    switches = Switches()
    switches.allow_fp16_reduced_precision_reduction = True
    monkeypatch.setattr(torch.backends.cuda, "matmul", switches)
    interpreter()
    assert switches.allow_fp16_reduced_precision_reduction is False


@pytest.mark.parametrize(("precision", "rtol"), [("fp16", 2e-3), ("bf16", 16e-3)])
def test_rms_norm_needs_none_from_pytorch_and_does_not_overflow(interpreter, monkeypatch, precision, rtol):
    monkeypatch.delattr(torch.nn.functional, "rms_norm")
    large = X * 1000
    (actual,), _ = interpreter(precision=precision).run([large])
    np.testing.assert_allclose(actual, run(rms_norm(), [large])[0], rtol=rtol)


@pytest.mark.usefixtures("listed_gpu")
@pytest.mark.parametrize(
    ("precision", "message"), [("bf16", "Xavier has no bf16"), ("fp32", "no kernel image")]
)
def test_gpu_that_pytorch_cannot_use_is_the_devices_fault(interpreter, precision, message):
    with pytest.raises(Failure, match=message) as raised:
        interpreter(device="cuda", precision=precision)
    assert raised.value.blame == "device"


def test_type_that_an_old_pytorch_has_no_kernel_for_is_the_models_fault(interpreter, monkeypatch):
    def rsqrt(_):
        raise RuntimeError("\"rsqrt_cuda\" not implemented for 'BFloat16'")

    monkeypatch.setattr(torch, "rsqrt", rsqrt)
    with pytest.raises(Failure, match="cannot run y_node") as raised:
        interpreter().run([X])
    assert raised.value.blame == "model"


def test_node_that_no_provider_has_is_the_models_fault(monkeypatch):
    """The errors are those of onnxruntime-gpu 1.18.0, with the ban on the CPU and then without."""
    errors = [
        "FAIL : This session contains graph nodes that are assigned to the default CPU EP",
        "NOT_IMPLEMENTED : Could not find an implementation for ReduceMean(18) node",
    ]

    def session(*_, **__):
        raise Exception(errors.pop(0))

    monkeypatch.setattr(onnx_session.onnxruntime, "InferenceSession", session)
    with pytest.raises(Failure, match="ReduceMean") as raised:
        onnx_session.Session("unread.onnx", {"provider": "CPU", "options": {}})
    assert raised.value.blame == "model"


def test_bundle_of_opset_23_replays_on_the_oldest_onnx_runtime(tmp_path, capsys):
    lab = write_lab(tmp_path / "old.toml", {"old": with_onnxruntime(OLDEST_ONNX_RUNTIME)})
    with connect_to(tmp_path, ON_CPU["bf16"]) as target, pytest.raises(Mismatch) as raised:
        target.check(rms_norm(), X, tolerance=Tolerance(rtol=1e-4, atol=1e-4))
    raised.value.save_bundle(tmp_path / "b.zip")
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle:
        programs = [bundle.read(name) for name in bundle.namelist() if name.endswith("program.onnx")]
    assert [onnx.load_from_string(data).opset_import[0].version for data in programs] == [23]
    assert main(["replay", str(tmp_path / "b.zip"), f"--lab={lab}", "--target=old"]) == 0, capsys.readouterr()


def test_program_that_the_runtime_cannot_load_is_the_models_fault(tmp_path):
    """As when the optimiser of 1.20 to 1.23 fuses a wide Pad into a pool, and then rejects the pool."""
    body = "y = MaxPool <kernel_shape = [2, 2], pads = [2, 2, 2, 2]> (x)"
    onnx.save(model(body, {"x": X}), tmp_path / "pool.onnx")
    with pytest.raises(Failure, match="smaller than kernel") as raised:
        onnx_session.Session(str(tmp_path / "pool.onnx"), {"provider": "CPU", "options": {}})
    assert raised.value.blame == "model"
