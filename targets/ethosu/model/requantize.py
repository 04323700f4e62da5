"""From a convolution's sums to its 8-bit or 16-bit results, in as few passes over them as are exact.

One product and one sum in float64 do the work of the bias, the scale, its rounding and the zero point.
That is used only where `_is_exact` proves that it gives the integers of `Scale` for every possible sum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from .feature_map import RUN_VALUES, limits_of
from .scaling import Scale, fraction_mask, rounding_offsets

_MOST_THRESHOLDS = 1 << 19
"""That are examined for one operation."""


@dataclass(frozen=True)
class Clamp:
    """The zero point is added, and then the limits hold."""

    zero_point: int
    low: int
    high: int
    dtype: np.dtype[Any]


class Requantizer:
    @classmethod
    def of(cls, scale: Scale, bound: int, clamp: Clamp, shape: tuple[int, ...]) -> "Requantizer | None":
        """For sums of a magnitude up to `bound`, in whole rows of an output of that shape."""
        least, greatest = limits_of(clamp.dtype)
        if clamp.dtype.itemsize > 2 or not least <= clamp.low <= clamp.high <= greatest:
            return None
        multiplier, shift, rounding, bias, first_bit = scale.terms
        multiplier, shift, bias = (np.full(shape[2], term, np.int64) for term in (multiplier, shift, bias))
        offset, if_negative = rounding_offsets(shift, rounding, first_bit)
        # After a ReLU, a negative product ends at the lower limit however it is rounded.
        offsets = [offset, offset + if_negative][
            : 1 + bool(clamp.low < clamp.zero_point and if_negative.any())
        ]
        if not _is_exact(multiplier, shift, bias, offsets, bound, clamp):
            return None
        weight = np.ldexp(1.0, -shift)
        slope = multiplier * weight
        terms = [slope, bias * slope + (offset * weight + (clamp.zero_point - least))]
        terms += [-bias * slope, if_negative * weight] if offsets[1:] else []
        is_narrow = (bound * slope + np.abs(terms[1])).max() < 32000 and clamp.dtype.itemsize == 1
        return cls(terms, clamp, shape[1], np.int16 if is_narrow else np.float64)

    def __init__(self, terms: list[Array], clamp: Clamp, width: int, holder: type[np.number[Any]]) -> None:
        """`holder` takes any result before the clamp. The narrower it is, the quicker is that."""
        channels = len(terms[0])
        # The terms of few channels are repeated, up to a whole row.
        repeats = next((n for n in range(-(-RUN_VALUES // channels), width) if width % n == 0), width)
        self._slope, self._offset, *self._if_negative = repeated = np.tile(terms, repeats)
        self.nbytes = repeated.nbytes
        # Counted from the type's least value, results are not negative, so that a cast rounds them down.
        least = limits_of(clamp.dtype)[0]
        self._holder, self._limits = holder, (holder(clamp.low - least), holder(clamp.high - least))
        self._dtype, self._unsigned = clamp.dtype, np.dtype(f"u{clamp.dtype.itemsize}")
        self._sign_bit = self._unsigned.type(-least)

    def __call__(self, sums: Array) -> Array:
        values = sums.reshape(-1, len(self._slope)).astype(np.float64)
        values *= self._slope
        if self._if_negative:
            below, correction = self._if_negative
            corrections = (values < below) * correction
            values += self._offset
            values += corrections
        else:
            values += self._offset
        held = values.astype(self._holder, copy=False)
        results = held.clip(*self._limits, out=held).astype(self._unsigned)
        results ^= self._sign_bit
        return results.view(self._dtype).reshape(sums.shape)


def _is_exact(
    multiplier: Array, shift: Array, bias: Array, offsets: list[Array], bound: int, clamp: Clamp
) -> bool:
    """Whether float64 puts every sum on the right side of each threshold between two results.

    Its rounding keeps the order of values, so only sums near a threshold count. There, every term is a whole
    number of 2**-shift, and `largest` bounds that number. Below 2**53 nothing is rounded at all. Above, the
    rounding must be smaller than the distance from each threshold to the nearest product.
    """
    least = limits_of(clamp.dtype)[0]
    unit, factor = np.ldexp(1.0, shift), multiplier.astype(np.float64)
    largest = np.abs(bias) * factor + unit * (clamp.high - least + abs(clamp.zero_point - least) + 3)
    if not (doubtful := np.flatnonzero(largest >= 2.0**52.99)).size:
        return True
    levels = np.arange(clamp.low + 1, clamp.high + 1)[:, None] - clamp.zero_point
    if levels.size * doubtful.size > _MOST_THRESHOLDS:
        return False
    unit, factor, bias, error = unit[doubtful], factor[doubtful], bias[doubtful], largest[doubtful] / 2**50
    divisor = np.maximum(multiplier[doubtful], 1)
    for offset in (each[doubtful] for each in offsets):
        is_reached = np.abs(levels * unit - offset - bias * factor) <= bound * factor + 4 * error
        beyond = (levels * (fraction_mask(shift[doubtful]) % divisor + 1) - offset % divisor) % divisor
        if (is_reached & (np.minimum(beyond, divisor - beyond) <= error)).any():
            return False
    return True
