"""How two arrays differ, in numbers and in words. Knows no device and no model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from itertools import islice, permutations
from typing import Any

import numpy as np

from hilt.passes.capabilities import Precision
from hilt.passes.program import Array

from .text import counted
from .tolerance import Tolerance

_TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2}
_MASK_MAGNITUDE = 1e9
MAX_PERMUTED_RANK = 5


@dataclass(frozen=True)
class Difference:
    """A limit that was passed."""

    text: str
    passing: tuple[str, float] | None = None
    """The argument of Tolerance that would let it through, if one would."""


def steps_between(actual: Array, expected: Array) -> Array:
    # Unsigned arithmetic holds the distance between any two 64-bit integers.
    high, low = np.maximum(actual, expected), np.minimum(actual, expected)
    return np.asarray(np.subtract(high.astype(np.uint64), low.astype(np.uint64)))


def sqnr_db(actual: Array, expected: Array) -> float:
    """Signal to noise over the finite values; infinite where the arrays are equal."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    signal = expected[finite].astype(np.float64)
    noise = float(np.linalg.norm(actual[finite].astype(np.float64) - signal))
    if noise == 0:
        return math.inf
    ratio = float(np.linalg.norm(signal)) / noise
    return 20 * math.log10(ratio) if ratio > 0 else -math.inf


def closeness_db(actual: Array, expected: Array) -> float:
    """The SQNR, but minus infinity for another shape, or a NaN or an infinity on one side only."""
    if actual.shape != expected.shape or non_finite(actual, expected, ""):
        return -math.inf
    return sqnr_db(actual, expected)


def float_limits(
    expected: Array, dtype: np.dtype[Any], tolerance: Tolerance, precision: Precision = "fp32"
) -> tuple[float, float]:
    """rtol and atol. The default atol follows the output's size, or tiny outputs would always pass."""
    default = max(_TOLERANCES["fp16" if dtype.itemsize == 2 else "fp32"], _TOLERANCES[precision])
    magnitudes = np.abs(expected[np.isfinite(expected)].astype(np.float64))
    # Masks such as -1e9 say nothing of the size of the values beside them.
    peak = magnitudes[magnitudes < _MASK_MAGNITUDE].max(initial=0) or magnitudes.max(initial=0)
    atol = default * float(peak) + float(np.finfo(dtype).smallest_subnormal)
    return (
        default if tolerance.rtol is None else tolerance.rtol,
        atol if tolerance.atol is None else tolerance.atol,
    )


def beyond_steps(actual: Array, expected: Array, allowed: int, side: str) -> Difference | None:
    steps = steps_between(actual, expected)
    wrong = steps > allowed
    if not wrong.any():
        return None
    worst = int(steps.max())
    extent = f"by up to {counted(worst, 'step')} (allowed: {allowed})"
    return Difference(_describe(wrong, extent, actual, expected, side), ("max_steps", worst))


def unequal(actual: Array, expected: Array, side: str) -> Difference | None:
    wrong = np.asarray(actual != expected)
    return (
        Difference(_describe(wrong, "which must be exact", actual, expected, side)) if wrong.any() else None
    )


def non_finite(actual: Array, expected: Array, side: str) -> Difference | None:
    """A NaN or an infinity that the other side does not share. No tolerance lets that through."""
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    wrong = np.asarray(~(np.isfinite(actual) & np.isfinite(expected)) & ~same)
    if not wrong.any():
        return None
    return Difference(_describe(wrong, "NaN or infinite on one side only", actual, expected, side))


def not_close(actual: Array, expected: Array, rtol: float, atol: float, side: str) -> Difference | None:
    finite = np.isfinite(actual) & np.isfinite(expected)
    wanted = np.where(finite, expected, 0).astype(np.float64)
    if actual.dtype.kind in "iu":
        error = steps_between(actual, expected).astype(np.float64)
    else:
        error = np.asarray(np.abs(np.where(finite, actual, 0).astype(np.float64) - wanted))
    excess = np.asarray(error - rtol * np.abs(wanted))
    wrong = np.asarray(excess > atol)
    if not wrong.any():
        return None
    extent = f"by up to {error[wrong].max():.3g} (allowed: rtol {rtol:.3g}, atol {atol:.3g})"
    enough = Context(prec=2, rounding=ROUND_CEILING).create_decimal(float(excess.max()))
    return Difference(_describe(wrong, extent, actual, expected, side), ("atol", float(enough)))


def too_noisy(actual: Array, expected: Array, minimum_db: float, side: str) -> Difference | None:
    ratio = sqnr_db(actual, expected)
    if ratio >= minimum_db:
        return None
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.abs(actual.astype(np.float64) - expected.astype(np.float64)))
    worst = _values_at(int(error.argmax()), actual, expected, side)
    if ratio == -math.inf:
        return Difference(f"the {side} is all zeros and the device is not; worst at {worst}")
    shown = math.floor(ratio * 10) / 10
    return Difference(f"SQNR {shown} dB (required: {minimum_db:g}); worst at {worst}", ("min_sqnr_db", shown))


def rearrangements(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """`array` reshaped to `shape`, and in each order of its axes that has that shape but for axes of 1."""
    yield array.reshape(shape)
    squeezed, wanted = array.squeeze(), tuple(size for size in shape if size != 1)
    for axes in (
        islice(permutations(range(squeezed.ndim)), 1, None) if squeezed.ndim <= MAX_PERMUTED_RANK else ()
    ):
        if (view := squeezed.transpose(axes)).shape == wanted:
            yield view.reshape(shape)


def _describe(wrong: Array, extent: str, actual: Array, expected: Array, side: str) -> str:
    first = _values_at(int(wrong.argmax()), actual, expected, side)
    return f"{np.count_nonzero(wrong)} of {wrong.size} values, {extent}; first at {first}"


def _values_at(flat_index: int, actual: Array, expected: Array, side: str) -> str:
    index = [int(axis) for axis in np.unravel_index(flat_index, actual.shape)]
    return f"{index}: device {actual.flat[flat_index]!s}, {side} {expected.flat[flat_index]!s}"
