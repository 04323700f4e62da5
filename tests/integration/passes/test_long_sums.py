"""A sum that is too long for 32 bits loses no more than its own rounding."""

import numpy as np
import pytest

from hilt.harness import connect
from support.graphs import model, normal


@pytest.mark.parametrize("name", ["tosa-int", "corstone-300:model", "corstone-320:model"])
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize(("shape", "axes"), [((3, 66001), [1]), ((1, 2, 200, 301), [2, 3])])
def test_in_16_bits(shape, axes, op, name):
    x = normal(*shape)
    expected = {"ReduceSum": np.sum, "ReduceMean": np.mean}[op](x, tuple(axes), np.float64, keepdims=True)
    with connect(name) as target:
        [actual] = target.check(
            model(f"y = {op}(x, axes)", {"x": x}, axes=axes), x, activations="int16"
        ).outputs
    assert np.abs(actual - expected).max() < np.abs(expected).max() / 1000
