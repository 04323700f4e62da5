"""The quick way from sums to results, against exact fractions on both sides of every threshold."""

import numpy as np
import pytest

from hilt.targets.ethosu.model.requantize import Clamp, Requantizer
from hilt.targets.ethosu.model.scaling import Rounding, Scale
from support.rounding import rounded

INT8 = Clamp(0, -128, 127, np.dtype(np.int8))


def is_quick(sums, multiplier, shift, rounding, bias, clamp):
    """Whether there is a quick way, which then must be exact."""
    bound = max(map(abs, sums))
    quick = Requantizer.of(Scale(multiplier, shift, rounding, bias), bound, clamp, (1, len(sums), 1))
    if quick:
        exact = (rounded((each + bias) * multiplier, shift, rounding) + clamp.zero_point for each in sums)
        results = quick(np.array(sums, np.float64).reshape(1, -1, 1))
        assert results.dtype == clamp.dtype
        assert results.ravel().tolist() == [min(max(each, clamp.low), clamp.high) for each in exact]
    return bool(quick)


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_sums_beside_the_thresholds_of_random_scales(rounding, dtype):
    rng, limits, quick = np.random.default_rng(0), np.iinfo(dtype), 0
    for shift in [*range(0, 64, 3), *range(38, 48)]:
        multiplier, bias = (
            int(rng.integers(1, 2**31)),
            int(rng.integers(-(2**30), 2**30)) >> int(rng.integers(30)),
        )
        low, zero_point, high = sorted(rng.integers(limits.min, limits.max, 3).tolist())
        low = zero_point if rng.random() < 0.4 else low
        halves = rng.integers(2 * (low - zero_point) - 3, 2 * (high - zero_point) + 4, 20).tolist()
        near = [(half << shift >> 1) // multiplier - bias for half in [*halves, 0, 1, -1]]
        sums = [min(max(each + step, -(2**30)), 2**30) for each in near for step in (-1, 0, 1, 2)]
        quick += is_quick(
            sums, multiplier, shift, rounding, bias, Clamp(zero_point, low, high, np.dtype(dtype))
        )
    assert quick >= 12


@pytest.mark.parametrize("shift", range(40, 62))
@pytest.mark.parametrize("rounding", [Rounding.NATURAL, Rounding.FLOOR, Rounding.DOUBLE])
def test_a_product_that_is_one_short_of_a_threshold(shift, rounding):
    """float64 would round the wider ones up to it."""
    offset = {Rounding.NATURAL: 1 << shift - 1, Rounding.FLOOR: 0, Rounding.DOUBLE: (1 << shift - 1) + 2**30}
    products = [(level << shift) - offset[rounding] - 1 for level in range(127, 0, -1)]
    factors = np.arange(2**26 + 1, 2**26 + 200_001, 2) if shift > 50 else np.arange(2**16 + 1, 2**17, 2)
    found = 0
    for product in [each for each in products if each < 2**63][:40]:
        for multiplier in factors[product % factors == 0][:1].tolist():
            bias = product // multiplier - 5
            found += 1
            is_quick([4, 5, 6], multiplier, shift, rounding, bias, INT8)
    assert found or shift > 50


def test_a_dead_channel_with_a_huge_bias_does_not_slow_its_layer():
    """As the converter leaves them in MLPerf Tiny's visual wake words."""
    for multiplier, shift in ((2113257630, 62), (242324668, 63), (2111873216, 55)):
        assert is_quick([-1266585, 0, 1266585], multiplier, shift, Rounding.DOUBLE, 2**30, INT8)


@pytest.mark.parametrize("clamp", [Clamp(0, -200, 5, INT8.dtype), Clamp(0, 9, 5, INT8.dtype)])
def test_limits_that_no_compiler_sets_take_the_long_way(clamp):
    assert not is_quick([1], 1, 0, Rounding.NATURAL, 0, clamp)
