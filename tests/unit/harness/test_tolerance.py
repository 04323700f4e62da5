import math

import numpy as np
import pytest

from hilt.harness import ConfigError, Tolerance


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("max_steps", value) for value in (-1, 0.5, True, "1")),
        *(("min_sqnr_db", value) for value in (math.nan, "20")),
        *((name, value) for name in ("rtol", "atol") for value in (-1e-3, math.nan, math.inf, "0")),
    ],
)
def test_nonsense_is_refused(name, value):
    with pytest.raises(ConfigError, match=name):
        Tolerance(**{name: value})


def test_numpy_numbers_and_edge_values_are_taken():
    assert Tolerance(np.int64(2), -math.inf, np.float32(0.5), 0) == Tolerance(2, -math.inf, 0.5, 0)
