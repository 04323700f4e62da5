"""Functions of one quantized tensor, as TABLE operators."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT8, INT16, INT32, Grid
from hilt.passes.quantization.tables import Table

from .fixed_point import centred, on_grid, requantize, rescale
from .ops import Ops
from .tensor import Tensor, constant

Function = Callable[[Array], Array]

# A 16-bit TABLE has an entry every 128 steps, and interpolates with 7 more bits.
_STEP = 128
_POINTS = np.arange(-32768, 32769, _STEP)
_ALL_INPUTS = np.arange(-32768, 32769)

# In steps of the int16 result. With its headroom, that is the rounding error of an int8 one.
_LARGEST_ERROR = 64
_ENOUGH_DB = 45.0
_WANTED_NOISE = 1 / 12
"""Errors are measured from rounded values, so they include this much."""

_MOST_CORRECTIONS = 4
# Calibration fills half of an int16 grid.
_CALIBRATED = 20_000
_ZOOMS = (128, 32, 8)


def table16(t: Ops, x: Tensor, function: Function) -> Tensor:
    """`function` of the stored values of an int16 tensor, interpolated between 513 points, in int16."""
    return rescale(t, _look_up(t, x, _entries(function(_POINTS))), 1 / _STEP, INT16)


def _entries(wanted: Array) -> Array:
    """TOSA requires that neighbours differ by an int16. Only a jump across most of the range does not."""
    steps = np.clip(np.rint(wanted), -32768, 32767).astype(np.int64).tolist()
    return np.array([*itertools.accumulate(steps, lambda last, x: min(max(x, last - 32767), last + 32767))])


def _look_up(t: Ops, x: Tensor, entries: Array) -> Tensor:
    return t.emit("TABLE", [x, constant(entries, INT16)], x.shape, INT32)


def tabulate(t: Ops, x: Tensor, table: Table, grid: Grid) -> Tensor:
    """`table` of the real values of `x`, on `grid`. For an int8 `x` each result is rounded just once."""
    function = table.evaluate
    if x.dtype == grid.dtype == INT8:
        entries = grid.quantize(_values_at_int8_steps(function, x.grid))
        return on_grid(t.emit("TABLE", [x, constant(entries, INT8)], x.shape, INT8), grid)
    fine = grid if grid.dtype == INT16 else Grid(INT16, grid.scale / _STEP, 0)
    if x.dtype == INT8:
        entries = np.pad(fine.quantize(_values_at_int8_steps(function, x.grid)), (128, 129), "edge")
        result = table16(t, rescale(t, replace(x, zero_point=0), _STEP, INT16), lambda _: entries)
    else:
        arguments = x.grid.quantization.dequantize(_ALL_INPUTS)
        values = function(arguments)
        # A correction costs several passes, so it is only for what is near the calibrated ranges.
        ends = [-_CALIBRATED, _CALIBRATED] if grid.dtype == INT16 else [-128, 127]
        (low, high), (first, last) = grid.quantization.dequantize(np.array(ends)), table.likely_arguments
        matters = (low <= values) & (values <= high) & (first <= arguments) & (arguments <= last)
        wanted = fine.quantize(_extended(values))
        aim = _Aim.of(table, x.scale, wanted, matters) if grid.dtype == INT16 else None
        result = _corrected_table(t, x, wanted, matters, aim)
    return requantize(t, on_grid(result, fine), grid)


def _extended(values: Array) -> Array:
    """With the nearest number in the place of each NaN.

    Rounding can carry a valid input just out of the function's domain, as 0.999 to 1.003 before an arcsine.
    """
    defined = np.flatnonzero(~np.isnan(values))
    if not defined.size:
        return np.zeros_like(values)
    places = np.arange(values.size)
    return np.asarray(values[defined[np.searchsorted((defined[:-1] + defined[1:]) / 2, places)]])


def _values_at_int8_steps(function: Function, grid: Grid) -> Array:
    values = function(grid.quantization.dequantize(np.arange(-128, 128)))
    if np.isfinite(values).all():
        return values
    between = np.arange(-128 * _STEP, 127 * _STEP + 1) / _STEP
    finer = _extended(function(((between - grid.zero_point) * grid.scale).astype(np.float32)))
    values = np.where(np.isnan(values), finer[::_STEP], values)
    # A pole at an end of the range is approached from inside: negative numbers that round to 0 stay so.
    for end, inside in ((0, 1), (-1, -2)):
        if np.isinf(values[end]):
            values[end] = np.copysign(np.inf, finer[inside])
    return values


@dataclass(frozen=True)
class _Correction:
    """A table of what is still missing around `centre`. Its entries are `zoom` times closer, and end in 0."""

    centre: int
    zoom: int
    unit: int
    entries: Array

    def values(self) -> Array:
        return self.unit * np.interp((_ALL_INPUTS - self.centre) * self.zoom, _POINTS, self.entries)


@dataclass(frozen=True)
class _Aim:
    """How exact a table has to be in a layer that the user wants in 16 bits."""

    likelihood: Array
    """Of each input. Its tails are long, as those of activations are."""

    noise: float
    """The mean squared error that it may have, in steps."""

    @classmethod
    def of(cls, table: Table, step: float, wanted: Array, matters: Array) -> "_Aim | None":
        if not table.spread:
            return None
        mean, deviation, narrow = (each / step for each in table.spread)
        likelihood = np.exp(-np.abs(_ALL_INPUTS - mean) / max(deviation, 8)) * matters
        if not likelihood.sum():
            return None
        likelihood /= likelihood.sum()
        slopes = np.interp(_ALL_INPUTS, _POINTS, np.gradient(wanted[::_STEP].astype(np.float64), _STEP))
        gain = float(np.square(slopes) @ likelihood)
        rounding = (1 + gain) / 12  # of the result, and of the input
        # Corrections are dear, so a table may lose 8 dB, unless the narrow channels cannot spare them.
        spare = gain * narrow**2 * 10 ** (-_ENOUGH_DB / 10)
        return cls(likelihood, _WANTED_NOISE + float(np.clip(spare, rounding, 5 * rounding)))

    def noise_of(self, errors: Array) -> float:
        return float(np.square(errors) @ self.likelihood)


def _fitted_entries(wanted: Array, aim: _Aim) -> Array:
    """A chord lies on one side of a curve. Through its middle, the error is 8 dB less at no cost."""
    plain = _entries(wanted[::_STEP])
    sags = (wanted - np.interp(_ALL_INPUTS, _POINTS, plain))[:-1].reshape(-1, _STEP).mean(axis=1)
    before, after = np.append(0, sags), np.append(sags, 0)
    # Only where both sides sag alike, so that corners and straight stretches stay exact.
    is_curved = (before * after > 0) & (np.abs(before - after) < np.abs(before + after) / 2)
    fitted = _entries(plain + is_curved * (before + after) / 2)
    return min(plain, fitted, key=lambda each: aim.noise_of(wanted - np.interp(_ALL_INPUTS, _POINTS, each)))


def _corrected_table(t: Ops, x: Tensor, wanted: Array, matters: Array, aim: _Aim | None) -> Tensor:
    """A straight line between two entries misses a pole, a jump, or the steep end of a root's domain."""
    entries = _fitted_entries(wanted, aim) if aim else _entries(wanted[::_STEP])
    total = _look_up(t, x, entries)
    for each in _corrections(wanted - np.interp(_ALL_INPUTS, _POINTS, entries), matters, aim):
        nearby, reach = x, 32768 // each.zoom
        if each.centre:
            offset = t.elementwise("SUB", centred(t, x), each.centre)
            nearby = t.elementwise("MAXIMUM", t.elementwise("MINIMUM", offset, reach), -reach)
        missing = _look_up(t, rescale(t, nearby, each.zoom, INT16), each.entries)
        total = t.elementwise(
            "ADD", total, missing if each.unit == 1 else t.elementwise("MUL", missing, each.unit)
        )
    return rescale(t, total, 1 / _STEP, INT16)


def _corrections(errors: Array, matters: Array, aim: _Aim | None) -> Iterator[_Correction]:
    for _ in range(_MOST_CORRECTIONS):
        if np.abs(errors * matters).max() > _LARGEST_ERROR:
            weights = matters
        elif aim and aim.noise_of(errors) > aim.noise:
            weights = aim.likelihood
        else:
            return
        worst = round(_ALL_INPUTS[(np.square(errors) * weights).argmax()] / _STEP) * _STEP
        centres = [worst] if weights is matters else [0, worst]
        candidates = [_correction(errors, centre, zoom) for centre in centres for zoom in _ZOOMS]
        left = [errors - each.values() for each in candidates]
        # Around 0, where most functions bend, a correction takes half the passes, and so may leave more.
        costs = [
            np.square(rest) @ weights * (2 if each.centre else 1)
            for each, rest in zip(candidates, left, strict=True)
        ]
        best = int(np.argmin(costs))
        if aim and weights is not matters and aim.noise_of(left[best]) > 0.7 * aim.noise_of(errors):
            return
        errors = left[best]
        yield candidates[best]


def _correction(errors: Array, centre: int, zoom: int) -> _Correction:
    missing = np.interp(centre + _POINTS // zoom, _ALL_INPUTS, errors)
    missing[[0, -2, -1]] = 0  # An index saturates just short of the last entry.
    unit = 1 if max(np.abs(missing).max(), np.abs(np.diff(missing)).max()) < 32767 else 4
    return _Correction(centre, zoom, unit, _entries(missing / unit))
