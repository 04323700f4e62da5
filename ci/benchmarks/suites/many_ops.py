"""BENCHMARK_TESTS one-op tests, of which no two have the same data, and so none the same program."""

import os

import numpy as np
import pytest
from onnx import numpy_helper, parser

SHAPE = (1, 8, 10, 12)
# Each operator, and the shape of its constant if it has one.
OPERATORS = [
    ("Conv <pads = [1, 1, 1, 1]> (x, w)", (8, 8, 3, 3)),
    ("Add(x, w)", SHAPE),
    ("Mul(x, w)", SHAPE),
    ("Sigmoid(x)", None),
    ("MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", None),
]


@pytest.mark.parametrize("seed", range(int(os.environ["BENCHMARK_TESTS"])))
def test_operator(hilt, seed):
    random = np.random.default_rng(seed)
    operator, constant = OPERATORS[seed % len(OPERATORS)]
    tensor = f"float{list(SHAPE)}"
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = parser.parse_model(f"{header} one_op ({tensor} x) => ({tensor} y) {{ y = {operator} }}")
    if constant:
        values = random.standard_normal(constant, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, "w"))
    assert hilt.check(model, random.standard_normal(SHAPE, np.float32)).max_steps == 0
