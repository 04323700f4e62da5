import math
from fractions import Fraction

import numpy as np
import pytest

from hilt.targets.ethosu.model.scaling import Rounding, scale


def rounded(product, shift, rounding):
    """The modes as Arm words them, in exact fractions. Double rounding is gemmlowp's two steps."""
    half = Fraction(1, 2)
    if rounding == Rounding.TRUNCATE:
        return math.trunc(Fraction(product, 2**shift))
    if rounding == Rounding.NATURAL or shift <= 31:
        return math.floor(Fraction(product, 2**shift) + half)
    high = math.floor(Fraction(product, 2**31) + half)
    return (-1 if high < 0 else 1) * math.floor(Fraction(abs(high), 2 ** (shift - 31)) + half)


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
    assert scale(values, multipliers, shifts, rounding).tolist() == expected
    assert scale(values[:, 0], *channels[0], rounding).tolist() == [row[0] for row in expected]
