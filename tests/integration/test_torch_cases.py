"""PyTorch models reach the Ethos-U bit-exactly, and about as accurately as through ExecuTorch."""

import numpy as np
import pytest

from hilt.harness import Tolerance, connect

torch = pytest.importorskip("torch", reason="needs the torch extra")

from support import torch_cases  # noqa: E402

# Measured with ExecuTorch 1.4.1's Arm backend, on the same weights, calibration data and inputs.
EXECUTORCH_SQNR_DB = {
    "add": 37.9,
    "conv_relu": 39.0,
    "linear_softmax": 40.8,
    "ds_cnn": 32.9,
    "mobilenet_v2": 14.5,
}
MARGIN_DB = 1.5


@pytest.mark.parametrize("name", EXECUTORCH_SQNR_DB)
def test_exact_on_the_npu_and_close_to_executorch(name):
    case = torch_cases.build(name)
    floor = EXECUTORCH_SQNR_DB[name] - MARGIN_DB

    with connect("corstone-300:model") as target:
        tolerance = Tolerance(max_steps=0, min_sqnr_db=floor)
        result = target.check(case.model, *case.inputs, calibration=case.calibration, tolerance=tolerance)

    with torch.no_grad():
        expected = case.model(*case.inputs).double().numpy()
    sqnr_db = 10 * np.log10(np.sum(expected**2) / np.sum((result.outputs[0] - expected) ** 2))
    assert result.max_steps == 0
    assert sqnr_db >= floor
    assert result.sqnr_db == pytest.approx(sqnr_db, abs=0.05)
