"""How two arrays differ, in numbers and in words. Knows no device and no model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from hilt.passes.base.program import Array

from ..text import counted

MAX_PERMUTED_RANK = 5
NOISE_DB = 10.0
"""An output under this SQNR is taken for noise, and no tolerance is offered for it."""


@dataclass(frozen=True)
class Difference:
    """A limit that was passed."""

    text: str
    passing: tuple[str, float] | None = None
    """The argument of Tolerance that would let it through, if one would."""

    hint: str | None = None


class Sides(NamedTuple):
    """What a message calls the two arrays."""

    expected: str
    actual: str = "device"


def steps_between(actual: Array, expected: Array) -> Array:
    # Unsigned arithmetic holds the distance between any two 64-bit integers.
    high, low = np.maximum(actual, expected), np.minimum(actual, expected)
    return np.asarray(np.subtract(high.astype(np.uint64), low.astype(np.uint64)))


def sqnr_db(actual: Array, expected: Array) -> float:
    """Signal to noise over the finite values; infinite where the arrays are equal."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    signal = expected[finite].astype(np.float64)
    noise = _norm(actual[finite].astype(np.float64) - signal)
    if noise == 0:
        return math.inf
    ratio = _norm(signal) / noise
    return 20 * math.log10(ratio) if ratio > 0 else -math.inf


def _norm(vector: Array) -> float:
    """NumPy's would wake the threads of BLAS, which then spin on the core that the worker needs."""
    return math.sqrt(np.einsum("i,i", vector, vector))


def closeness_db(actual: Array, expected: Array) -> float:
    """The SQNR, but minus infinity for another shape, or a NaN or an infinity on one side only."""
    if actual.shape != expected.shape or non_finite(actual, expected, Sides("")):
        return -math.inf
    return sqnr_db(actual, expected)


def beyond_steps(actual: Array, expected: Array, allowed: int, side: Sides) -> Difference | None:
    steps = steps_between(actual, expected)
    wrong = steps > allowed
    if not wrong.any():
        return None
    worst = int(steps.max())
    extent = f"by up to {counted(worst, 'step')} (allowed: {allowed})"
    passing = ("max_steps", worst) if worst == 1 or _leaves_signal(worst, actual, expected) else None
    return Difference(_describe(wrong, extent, actual, expected, side), passing)


def unequal(actual: Array, expected: Array, side: Sides) -> Difference | None:
    wrong = np.asarray(actual != expected)
    return (
        Difference(_describe(wrong, "which must be exact", actual, expected, side)) if wrong.any() else None
    )


def non_finite(actual: Array, expected: Array, side: Sides) -> Difference | None:
    """A NaN or an infinity that the other side does not share. No tolerance lets that through."""
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    wrong = np.asarray(~(np.isfinite(actual) & np.isfinite(expected)) & ~same)
    if not wrong.any():
        return None
    return Difference(_describe(wrong, "NaN or infinite on one side only", actual, expected, side))


def errors(actual: Array, expected: Array) -> Array:
    """Absolute, and 0 where either side is not finite."""
    if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
        return steps_between(actual, expected).astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    return np.asarray(np.abs(np.where(finite, actual, 0).astype(np.float64) - np.where(finite, expected, 0)))


def magnitudes(array: Array) -> Array:
    """0 for what is not finite."""
    return np.asarray(np.abs(np.where(np.isfinite(array), array, 0).astype(np.float64)))


def not_close(
    actual: Array, expected: Array, rtol: float, atol: float | Array, side: Sides
) -> Difference | None:
    error = errors(actual, expected)
    excess = np.asarray(error - rtol * magnitudes(expected))
    wrong = np.asarray(excess > atol)
    if not wrong.any():
        return None
    at_first = np.broadcast_to(atol, wrong.shape).flat[int(wrong.argmax())]
    extent = f"by up to {error[wrong].max():.3g} (allowed: rtol {rtol:.3g}, atol {at_first:.3g})"
    enough = Context(prec=2, rounding=ROUND_CEILING).create_decimal(float(excess.max()))
    passing = ("atol", float(enough)) if _leaves_signal(float(enough), actual, expected) else None
    return Difference(_describe(wrong, extent, actual, expected, side), passing)


def too_noisy(
    actual: Array, expected: Array, minimum_db: float, side: Sides, where: Array | None = None
) -> Difference | None:
    ratio = sqnr_db(actual, expected) if where is None else sqnr_db(actual[where], expected[where])
    if ratio >= minimum_db:
        return None
    error = errors(actual, expected) * (1 if where is None else where)
    worst = _values_at(int(error.argmax()), actual, expected, side)
    if ratio == -math.inf:
        return Difference(f"the {side.expected} is all zeros and the {side.actual} is not; worst at {worst}")
    below = math.floor(ratio * 10) / 10
    passing = ("min_sqnr_db", below) if below >= NOISE_DB else None
    # Rounded as everywhere else, with more digits where that would seem to meet the limit.
    shown = next((x for digits in range(1, 7) if (x := round(ratio, digits)) < minimum_db), ratio)
    return Difference(f"SQNR {shown} dB (required: {minimum_db:g}); worst at {worst}", passing)


def rearrangements(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """`array` reshaped to `shape`, and in each order of its axes that has that shape but for axes of 1."""
    yield array.reshape(shape)
    squeezed, wanted = array.squeeze(), tuple(size for size in shape if size != 1)
    for axes in (
        islice(permutations(range(squeezed.ndim)), 1, None) if squeezed.ndim <= MAX_PERMUTED_RANK else ()
    ):
        if (view := squeezed.transpose(axes)).shape == wanted:
            yield view.reshape(shape)


def _leaves_signal(allowed: float, actual: Array, expected: Array) -> bool:
    """Whether errors of any size up to `allowed`, and those that there are, leave more than noise."""
    values = expected[np.isfinite(expected)].astype(np.float64)
    size = (
        values.std() if expected.dtype.kind != "f" and values.std() else np.sqrt(np.mean(np.square(values)))
    )
    return (
        bool(allowed / math.sqrt(3) * 10 ** (NOISE_DB / 20) <= size) and sqnr_db(actual, expected) >= NOISE_DB
    )


def _describe(wrong: Array, extent: str, actual: Array, expected: Array, side: Sides) -> str:
    first = _values_at(int(wrong.argmax()), actual, expected, side)
    return f"{np.count_nonzero(wrong)} of {wrong.size} values, {extent}; first at {first}"


def _values_at(flat_index: int, actual: Array, expected: Array, side: Sides) -> str:
    index = [int(axis) for axis in np.unravel_index(flat_index, actual.shape)]
    return (
        f"{index}: {side.actual} {actual.flat[flat_index]!s}, {side.expected} {expected.flat[flat_index]!s}"
    )
