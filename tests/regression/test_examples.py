"""Ways to call the `hilt` fixture, to copy from."""

import numpy as np
import onnx

from hilt.fixtures import zoo
from hilt.harness import Tolerance


def test_model_from_a_file(hilt, tmp_path):
    case = zoo.build("resnet8")
    onnx.save(case.model, tmp_path / "resnet8.onnx")
    hilt.check(tmp_path / "resnet8.onnx", *case.inputs, calibration=case.calibration)


def test_inputs_calibrate_when_nothing_else_does(hilt):
    case = zoo.build("conv_relu")
    hilt.check(case.model, *case.inputs)


def test_stricter_accuracy(hilt):
    case = zoo.build("conv")
    hilt.check(case.model, *case.inputs, calibration=case.calibration, tolerance=Tolerance(min_sqnr_db=35))


def test_assertions_of_your_own(hilt):
    case = zoo.build("softmax")
    result = hilt.check(case.model, *case.inputs, calibration=case.calibration)
    np.testing.assert_allclose(result.outputs[0].sum(axis=-1), 1, atol=0.05)


def test_run_without_comparing(hilt):
    case = zoo.build("outputs_of_one_shape")
    x, y = case.inputs
    difference, total = hilt.run(case.model, x, y, calibration=case.calibration)
    np.testing.assert_allclose(difference, x - y, atol=0.05)
    np.testing.assert_allclose(total, x + y, atol=0.05)
