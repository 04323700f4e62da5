import numpy as np
import pytest

from hilt.targets.ethosu.model.scaling import Rounding, Scale
from support.rounding import rounded


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("bits", [4, 20, 39])
def test_scale_is_exact(rounding, bits):
    rng = np.random.default_rng(bits)
    values = rng.integers(-(2**bits), 2**bits, (30, 40))
    multipliers = rng.integers(0, 2**32, 40) >> 28 << 28 if bits == 4 else rng.integers(0, 2**32, 40)
    shifts = rng.integers(max(0, bits - 28), 64 if bits == 39 else 40, 40)
    channels = list(zip(multipliers.tolist(), shifts.tolist(), strict=True))
    expected = [
        [
            rounded(value * factor, shift, rounding)
            for value, (factor, shift) in zip(row, channels, strict=True)
        ]
        for row in values.tolist()
    ]
    for dtype in (np.int64, np.float64):
        assert Scale(multipliers, shifts, rounding).apply(values.astype(dtype)).tolist() == expected
        first = Scale(*channels[0], rounding).apply(values[:, 0].astype(dtype))
        assert first.tolist() == [row[0] for row in expected]


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_products_beside_a_step_at_every_width(rounding, dtype):
    """A type that is a bit too narrow drops the lowest bit of a product, which here decides the result."""
    rng = np.random.default_rng(0)
    for shift in range(1, 64):
        for bits in range(17, 36, 2):
            total = int(rng.choice([-1, 1])) * (int(rng.integers(2**bits, 2 ** (bits + 1))) | 1)
            step = 0 if rounding in (Rounding.TRUNCATE, Rounding.FLOOR) else 2 ** (shift - 1)
            multiplier = (step + int(rng.integers(-1, 2))) * pow(total, -1, 2**shift) % 2 ** min(shift, 32)
            bias = int(rng.integers(-(2**bits), 2**bits))
            values = np.array([total - bias], dtype)
            result = Scale(multiplier, shift, rounding, bias).apply(values, abs(total - bias))
            assert result.tolist() == [rounded(total * multiplier, shift, rounding)]


@pytest.mark.parametrize("bits", [52, 53, 54, 55, 62, 63, 64])
def test_wide_products_one_short_of_a_step(bits):
    value, multiplier = 2 ** (bits - 31) + 1, 2**31 - 1
    shift = min(bits - 31, 30)
    for dtype in (np.int64, np.float64):
        result = Scale(multiplier, shift, Rounding.TRUNCATE).apply(np.array([value, -value], dtype))
        assert result.tolist() == [value * multiplier >> shift, -(value * multiplier >> shift)]
