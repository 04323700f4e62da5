"""The NPU's built-in tanh and sigmoid, taken to be TFLite's int16 kernels, which Vela programs them to match.

Both take a wide integer that counts steps of 1/0x3000, and give one that counts steps of 2**-15.
"""

import numpy as np

from hilt.passes.base.program import Array

_ONE = 1 << 16
_KNOT_COUNT, _KNOTS_PER_UNIT = 256, 24


def _knots() -> Array:
    """The sigmoid, each knot raised by half of what a straight line to the next one misses in the middle."""
    start, middle, end = (
        _ONE / (1 + np.exp(-(np.arange(_KNOT_COUNT) + part) / _KNOTS_PER_UNIT)) for part in (0, 0.5, 1)
    )
    knots: Array = np.rint(start + (middle - (start + end) / 2) / 2).astype(np.int64)
    knots[-1] = _ONE - 1
    return knots


_KNOTS = _knots()


def _interpolate(magnitudes: Array, fraction_bits: int) -> Array:
    """Between the knots, with `fraction_bits` more bits than they have."""
    positions = np.arange(_KNOT_COUNT) << fraction_bits
    return np.interp(magnitudes, positions, _KNOTS << fraction_bits).astype(np.int64)


def sigmoid(values: Array) -> Array:
    upper = np.minimum((_interpolate(np.abs(values), 9) + (1 << 9)) >> 10, _ONE // 2 - 1)
    return np.where(values < 0, _ONE // 2 - upper, upper)


def tanh(values: Array) -> Array:
    """As 2 * sigmoid(2 * x) - 1."""
    upper = ((_interpolate(np.abs(values), 8) + (1 << 7)) >> 8) - _ONE // 2
    return np.where(values < 0, -upper, upper)
