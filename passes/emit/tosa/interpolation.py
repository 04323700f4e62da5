"""Fits 16-bit tables to a function. Arguments and results are in steps."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hilt.passes.base.program import Array
from hilt.passes.quantization.tables import Table

# A 16-bit TABLE has an entry every 128 steps, and interpolates with 7 more bits.
STEP = 128
POINTS = np.arange(-32768, 32769, STEP)
ALL_INPUTS = np.arange(-32768, 32769)

# In steps of the int16 result. With its headroom, that is the rounding error of an int8 one.
_LARGEST_ERROR = 64
_ENOUGH_DB = 45.0
_WANTED_NOISE = 1 / 12
"""Errors are measured from rounded values, so they include this much."""

_MOST_CORRECTIONS = 4
_ZOOMS = (128, 32, 8)


def legal_entries(wanted: Array) -> Array:
    """TOSA requires that neighbours differ by an int16. Only a jump across most of the range does not."""
    steps = np.clip(np.rint(wanted), -32768, 32767).astype(np.int64).tolist()
    return np.array([*itertools.accumulate(steps, lambda last, x: min(max(x, last - 32767), last + 32767))])


@dataclass(frozen=True)
class _Correction:
    """A table of what is still missing around `centre`. Its entries are `zoom` times closer, and end in 0."""

    centre: int
    zoom: int
    unit: int
    entries: Array

    def values(self) -> Array:
        return self.unit * np.interp((ALL_INPUTS - self.centre) * self.zoom, POINTS, self.entries)


@dataclass(frozen=True)
class Aim:
    """How exact a table has to be in a layer that the user wants in 16 bits."""

    likelihood: Array
    """Of each input. Its tails are long, as those of activations are."""

    noise: float
    """The mean squared error that it may have, in steps."""

    @classmethod
    def of(cls, table: Table, step: float, wanted: Array, matters: Array) -> "Aim | None":
        if not table.spread:
            return None
        mean, deviation, narrow = (each / step for each in table.spread)
        likelihood = np.exp(-np.abs(ALL_INPUTS - mean) / max(deviation, 8)) * matters
        if not likelihood.sum():
            return None
        likelihood /= likelihood.sum()
        slopes = np.interp(ALL_INPUTS, POINTS, np.gradient(wanted[::STEP].astype(np.float64), STEP))
        gain = float(np.square(slopes) @ likelihood)
        rounding = (1 + gain) / 12  # of the result, and of the input
        # A second table is dear, so one may lose 8 dB, unless the narrow channels cannot spare them.
        spare = gain * narrow**2 * 10 ** (-_ENOUGH_DB / 10)
        return cls(likelihood, _WANTED_NOISE + float(np.clip(spare, rounding, 5 * rounding)))

    def is_near(self, errors: Array) -> bool:
        return self.noise_of(errors) <= 1.5 * self.noise

    def noise_of(self, errors: Array) -> float:
        return float(np.square(errors) @ self.likelihood)


def fitted_entries(wanted: Array, aim: Aim) -> Array:
    """A chord lies on one side of a curve. Through its middle, the error is 8 dB less at no cost."""
    plain = legal_entries(wanted[::STEP])
    sags = (wanted - np.interp(ALL_INPUTS, POINTS, plain))[:-1].reshape(-1, STEP).mean(axis=1)
    before, after = np.append(0, sags), np.append(sags, 0)
    # Only where both sides sag alike, so that corners and straight stretches stay exact.
    is_curved = (before * after > 0) & (np.abs(before - after) < np.abs(before + after) / 2)
    fitted = legal_entries(plain + is_curved * (before + after) / 2)
    return min(plain, fitted, key=lambda each: aim.noise_of(wanted - np.interp(ALL_INPUTS, POINTS, each)))


def corrections(errors: Array, matters: Array, aim: Aim | None) -> Iterator[_Correction]:
    for _ in range(_MOST_CORRECTIONS):
        if np.abs(errors * matters).max() > _LARGEST_ERROR:
            weights = matters
        elif aim and not aim.is_near(errors):
            weights = aim.likelihood
        else:
            return
        worst = round(ALL_INPUTS[(np.square(errors) * weights).argmax()] / STEP) * STEP
        candidates = [_correction(errors, worst, zoom) for zoom in _ZOOMS]
        left = [errors - each.values() for each in candidates]
        best = int(np.argmin([np.square(each) @ weights for each in left]))
        if aim and weights is not matters and aim.noise_of(left[best]) > 0.7 * aim.noise_of(errors):
            return
        errors = left[best]
        yield candidates[best]


def _correction(errors: Array, centre: int, zoom: int) -> _Correction:
    missing = np.interp(centre + POINTS // zoom, ALL_INPUTS, errors)
    missing[[0, -2, -1]] = 0  # An index saturates just short of the last entry.
    unit = 1 if max(np.abs(missing).max(), np.abs(np.diff(missing)).max()) < 32767 else 4
    return _Correction(centre, zoom, unit, legal_entries(missing / unit))


@dataclass(frozen=True)
class Zoomed:
    """Two tables to add. The inner one spans only the middle of the inputs, where the outer one is 0."""

    zoom: int
    inner: Array
    outer: Array

    def values(self) -> Array:
        inner = np.interp(np.clip(ALL_INPUTS * self.zoom, -32768, 32767), POINTS, self.inner)
        return np.asarray(inner + np.interp(ALL_INPUTS, POINTS, self.outer))


def zoomed(wanted: Array, errors: Array, matters: Array, aim: Aim) -> Zoomed | None:
    """If one table, with those `errors`, misses the aim and these two come near it.

    Most functions bend around 0, and two tables in 16 bits take far fewer cycles than a correction in 32.
    """
    if aim.noise_of(errors) <= aim.noise:
        return None
    candidates = []
    for zoom in (2**power for power in range(1, 8)):
        inner = wanted[32768 + POINTS // zoom].astype(np.int64)
        outer = wanted[::STEP] - np.interp(POINTS * zoom, POINTS, inner)
        outer[abs(POINTS) * zoom < 32768] = 0
        candidates.append(Zoomed(zoom, legal_entries(inner), legal_entries(outer)))
    best = min(candidates, key=lambda each: aim.noise_of(wanted - each.values()))
    left = wanted - best.values()
    return best if aim.is_near(left) and np.abs(left * matters).max() <= _LARGEST_ERROR else None
