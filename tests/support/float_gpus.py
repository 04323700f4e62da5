"""Lab entries for the float engines, on their CPU devices."""

from hilt.harness import connect

from .board_stand_in import write_lab

CUDA = {"platform": "gpu", "engine": "cuda"}
ONNX_RUNTIME = {"platform": "gpu", "engine": "onnxruntime"}
ON_CPU = {
    **{precision: CUDA | {"device": "cpu", "precision": precision} for precision in ("fp32", "fp16", "bf16")},
    "ort": ONNX_RUNTIME | {"provider": "CPU"},
}


def connect_to(folder, keys):
    return connect("device", lab=write_lab(folder / "lab.toml", {"device": keys}))
