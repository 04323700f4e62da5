"""PyTorch models reach the Ethos-U bit-exactly, and about as accurately as through ExecuTorch."""

import math
from functools import cache

import pytest

from hilt.harness import Tolerance, connect
from support.graphs import sqnr_db

torch = pytest.importorskip("torch", reason="needs the torch extra")

from support import torch_cases  # noqa: E402

# Measured with ExecuTorch 1.4.1's Arm backend, on the same weights, calibration data and inputs.
EXECUTORCH_SQNR_DB = {
    "add": 37.9,
    "conv_relu": 39.0,
    "conv_transpose": 37.4,
    "cosine": 28.3,
    "rms_norm": 35.6,
    "linear_softmax": 40.8,
    "ds_cnn": 32.9,
    "mobilenet_v2": 14.5,
}
# Vela's estimates for that backend's lowering on the Ethos-U55-128, of the cases that divide by a sum.
EXECUTORCH_CYCLES = {"cosine": 56_288, "rms_norm": 10_518, "linear_softmax": 5_855}
MARGIN_DB = 1.5
FLOORS_DB = {name: db - MARGIN_DB for name, db in EXECUTORCH_SQNR_DB.items()} | {"cosine": 34, "rms_norm": 36}


@cache
def sqnr_on_the_npu(name):
    case = torch_cases.build(name)
    with connect("corstone-300:model") as target:
        tolerance = Tolerance(max_steps=0, min_sqnr_db=FLOORS_DB[name])
        result = target.check(case.model, *case.inputs, calibration=case.calibration, tolerance=tolerance)
    with torch.no_grad():
        measured = sqnr_db(case.model(*case.inputs), result.outputs[0])
    assert result.max_steps == 0
    assert result.metrics["estimated_cycles"] <= EXECUTORCH_CYCLES.get(name, math.inf)
    assert result.sqnr_db == pytest.approx(measured, abs=0.05)
    return measured


@pytest.mark.parametrize("name", EXECUTORCH_SQNR_DB)
def test_exact_on_the_npu_and_close_to_executorch(name):
    assert sqnr_on_the_npu(name) >= FLOORS_DB[name]


def test_more_accurate_than_executorch_on_average():
    assert sum(map(sqnr_on_the_npu, EXECUTORCH_SQNR_DB)) > sum(EXECUTORCH_SQNR_DB.values())
