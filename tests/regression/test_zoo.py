"""ONNX models. Each test runs once for each `--target`."""

import pytest

from hilt.fixtures import zoo


@pytest.mark.parametrize("name", zoo.NETWORKS)
def test_network(hilt, name):
    case = zoo.build(name)
    hilt.check(case.model, *case.inputs, calibration=case.calibration)


@pytest.mark.parametrize("name", zoo.SINGLE_OPS)
def test_single_op(hilt, name):
    case = zoo.build(name)
    hilt.check(case.model, *case.inputs, calibration=case.calibration)
