"""Lab entries for the float engines, on their CPU devices."""

import pytest

from hilt.harness import connect
from stand_ins.board import write_lab
from support.checkout import ROOT

OLDEST_ONNX_RUNTIME = "1.18.0"
CUDA = {"platform": "gpu", "engine": "cuda"}
ONNX_RUNTIME = {"platform": "gpu", "engine": "onnxruntime"}
ON_CPU = {
    **{precision: CUDA | {"device": "cpu", "precision": precision} for precision in ("fp32", "fp16", "bf16")},
    "ort": ONNX_RUNTIME | {"provider": "CPU"},
}


def connect_to(folder, keys):
    return connect("device", lab=write_lab(folder / "lab.toml", {"device": keys}))


def with_onnxruntime(version):
    """The entry of a host that has this version, in the environment that ci/test makes for it."""
    folder = ROOT / "build" / f"onnxruntime-{version}"
    if not (folder / "hilt-installed").exists():
        pytest.skip(f"needs ONNX Runtime {version}, which ci/test installs on Python 3.11 and 3.12")
    return ON_CPU["ort"] | {"python": str(folder / "bin" / "python")}
