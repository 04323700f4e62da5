"""Comparing outputs that are not quantized. The default limit of each value follows its own size."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hilt.passes.base.capabilities import ROUNDING_NOISE, Precision
from hilt.passes.base.program import Array

from ..tolerance import Tolerance
from .differences import Difference, Sides, errors, magnitudes, non_finite, not_close, too_noisy, unequal
from .parts import part_indices, peaks, slice_of
from .run import Sizes

_TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2}
_NO_PEAK = 1e9
_FAR_ABOVE = 100.0
_NOISE_MARGIN = 2.0
_MOST_NOISE, _NOISE_NEAR_ONE = 1e-2, 1e-6
"""A device's error that is above this share of the peak, and above this, fails even if it is rounding."""


class Limits(NamedTuple):
    rtol: float
    atol: float | Array
    least_jump: float | Array = 0.0
    """A smaller error is plain rounding, which no near tie excuses however tight the user's limits are."""


def precision_of(dtype: np.dtype[Any], device: Precision) -> Precision:
    """The coarser of the two."""
    return "fp16" if dtype.kind == "f" and dtype.itemsize == 2 and device != "bf16" else device


def float_limits(
    expected: Array,
    dtype: np.dtype[Any],
    tolerance: Tolerance,
    precision: Precision = "fp32",
    sizes: Sizes | None = None,
    *,
    allows_any_rounding: bool = False,
) -> Limits:
    precision = precision_of(dtype, precision)
    rtol = _TOLERANCES[precision]
    atol = _default_atol(expected, precision, sizes or Sizes(), allows_any_rounding)
    atol = atol + float(np.finfo(dtype).smallest_subnormal)
    if tolerance.rtol is None and tolerance.atol is None:
        return Limits(rtol, atol)
    return Limits(
        rtol if tolerance.rtol is None else tolerance.rtol,
        atol if tolerance.atol is None else tolerance.atol,
        atol + rtol * magnitudes(expected),
    )


def is_within_any_default(actual: Array, expected: Array, sizes: Sizes) -> bool:
    """Whether an output of one part meets the least that the float32 limits can be. This is quick."""
    if sizes.parts is not None or not expected.size:
        return False
    with np.errstate(all="ignore"):
        peak, error = np.abs(expected).max(), np.abs(actual - expected).max()
    return bool(peak < _NO_PEAK and error <= _TOLERANCES["fp32"] * min(peak, 1))


def _default_atol(expected: Array, precision: Precision, sizes: Sizes, allows_any_rounding: bool) -> Array:
    size, parts = magnitudes(expected), part_indices(sizes.parts, expected)
    # Masks such as -1e9 say nothing of the size of the values beside them.
    peak = peaks(np.where(size < _NO_PEAK, size, 0), parts)
    peak = np.where(peak > 0, peak, peaks(size, parts))
    own = np.minimum(peak, _below_gap(size))
    if sizes.device_rounding is not None:
        # How far noise moves a value shows the size of the terms that it is made of. A clamped 0 hides that.
        felt = np.maximum(sizes.device_rounding / ROUNDING_NOISE[precision], np.where(size > 0, 1, own))
        own = np.minimum(peak, felt)
    atol = _TOLERANCES[precision] * own
    if sizes.rounding is not None:
        most = np.inf if allows_any_rounding else np.maximum(_MOST_NOISE * peak, _NOISE_NEAR_ONE)
        atol = np.maximum(atol, np.minimum(_NOISE_MARGIN * sizes.rounding, most))
    return np.asarray(atol)


def float_difference(
    actual: Array,
    expected: Array,
    limits: Limits,
    sizes: Sizes,
    side: Sides,
    minimum_db: float | None = None,
) -> Difference | None:
    if found := non_finite(actual, expected, side):
        return found
    rtol, atol, least_jump = limits
    limit = atol + rtol * magnitudes(expected)
    actual = _but_for_near_ties(actual, expected, np.maximum(limit, least_jump), sizes.device_rounding)
    if (found := not_close(actual, expected, rtol, atol, side)) and sizes.parts is not None:
        where = np.asarray(sizes.parts == sizes.parts.flat[int((errors(actual, expected) > limit).argmax())])
        return found if where.all() else replace(found, text=f"{found.text}, in {slice_of(where)}")
    return found or (None if minimum_db is None else too_noisy(actual, expected, minimum_db, side))


def exact_difference(
    actual: Array, expected: Array, tolerance: Tolerance, sizes: Sizes, side: Sides
) -> Difference | None:
    """Of indices, other integers or booleans."""
    actual = _but_for_near_ties(actual, expected, 0, sizes.device_rounding)
    if actual.dtype.kind == "b":
        return unequal(actual, expected, side)
    return not_close(actual, expected, tolerance.rtol or 0, tolerance.atol or 0, side)


def _but_for_near_ties(actual: Array, expected: Array, limit: float | Array, spread: Array | None) -> Array:
    """With the expected value wherever rounding has tipped a decision the other way."""
    if spread is None or not (is_tied := spread > limit).any():
        return actual
    error = errors(actual, expected)
    flips = is_tied & (error > limit)
    if actual.dtype.kind == "f":
        flips &= error <= _NOISE_MARGIN * spread
        if flips.mean() > 0.1:  # that is no tie, but a model that amplifies rounding
            return actual
    # The noise is larger than real rounding, which so tips few of them. A wrong rule for ties tips them all.
    is_few = flips.sum() <= max(2, is_tied.sum() / 2, flips.size / 100)
    return np.where(flips, expected, actual) if is_few else actual


def _below_gap(size: Array) -> float:
    """The largest magnitude, but for those that stand far above 1 and above all the others."""
    if size.max(initial=0) < _FAR_ABOVE or not (size < _NO_PEAK).any():
        return float(size.max(initial=0))
    ordered = np.unique(np.maximum(size[size > 0], 1))
    gaps = np.flatnonzero(ordered[1:] >= _FAR_ABOVE * ordered[:-1])
    return float(ordered[gaps[0] if gaps.size else -1])
