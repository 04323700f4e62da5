"""Functions of one quantized tensor, as TABLE operators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT8, INT16, INT32, Grid
from hilt.passes.quantization.tables import Table

from .fixed_point import centred, on_grid, requantize, rescale
from .interpolation import ALL_INPUTS, POINTS, STEP, Aim, corrections, fitted_entries, legal_entries, zoomed
from .ops import Ops
from .tensor import Tensor, constant

Function = Callable[[Array], Array]

# Calibration fills half of an int16 grid.
_CALIBRATED = 20_000


def table16(t: Ops, x: Tensor, function: Function) -> Tensor:
    """`function` of the stored values of an int16 tensor, interpolated between 513 points, in int16."""
    return rescale(t, _look_up(t, x, legal_entries(function(POINTS))), 1 / STEP, INT16)


def _look_up(t: Ops, x: Tensor, entries: Array) -> Tensor:
    return t.emit("TABLE", [x, constant(entries, INT16)], x.shape, INT32)


def tabulate(t: Ops, x: Tensor, table: Table, grid: Grid) -> Tensor:
    """`table` of the real values of `x`, on `grid`. For an int8 `x` each result is rounded just once."""
    function = table.evaluate
    if x.dtype == grid.dtype == INT8:
        entries = grid.quantize(_values_at_int8_steps(function, x.grid))
        return on_grid(t.emit("TABLE", [x, constant(entries, INT8)], x.shape, INT8), grid)
    fine = grid if grid.dtype == INT16 else Grid(INT16, grid.scale / STEP, 0)
    if x.dtype == INT8:
        entries = np.pad(fine.quantize(_values_at_int8_steps(function, x.grid)), (128, 129), "edge")
        result = table16(t, rescale(t, replace(x, zero_point=0), STEP, INT16), lambda _: entries)
    else:
        arguments = x.grid.quantization.dequantize(ALL_INPUTS)
        values = function(arguments)
        # A correction costs several passes, so it is only for what is near the calibrated ranges.
        ends = [-_CALIBRATED, _CALIBRATED] if grid.dtype == INT16 else [-128, 127]
        (low, high), (first, last) = grid.quantization.dequantize(np.array(ends)), table.likely_arguments
        matters = (low <= values) & (values <= high) & (first <= arguments) & (arguments <= last)
        wanted = fine.quantize(_extended(values))
        aim = Aim.of(table, x.scale, wanted, matters) if grid.dtype == INT16 else None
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
    between = np.arange(-128 * STEP, 127 * STEP + 1) / STEP
    finer = _extended(function(((between - grid.zero_point) * grid.scale).astype(np.float32)))
    values = np.where(np.isnan(values), finer[::STEP], values)
    # A pole at an end of the range is approached from inside: negative numbers that round to 0 stay so.
    for end, inside in ((0, 1), (-1, -2)):
        if np.isinf(values[end]):
            values[end] = np.copysign(np.inf, finer[inside])
    return values


def _corrected_table(t: Ops, x: Tensor, wanted: Array, matters: Array, aim: Aim | None) -> Tensor:
    """A straight line between two entries misses a pole, a jump, or the steep end of a root's domain."""
    entries = fitted_entries(wanted, aim) if aim else legal_entries(wanted[::STEP])
    errors = wanted - np.interp(ALL_INPUTS, POINTS, entries)
    if aim and (pair := zoomed(wanted, errors, matters, aim)):
        inner = table16(t, rescale(t, x, pair.zoom, INT16), lambda _: pair.inner)
        outer = table16(t, x, lambda _: pair.outer)
        return rescale(t, t.elementwise("ADD", centred(t, inner), centred(t, outer)), 1, INT16)
    total = _look_up(t, x, entries)
    for each in corrections(errors, matters, aim):
        reach = 32768 // each.zoom
        offset = t.elementwise("SUB", centred(t, x), each.centre)
        nearby = t.elementwise("MAXIMUM", t.elementwise("MINIMUM", offset, reach), -reach)
        missing = _look_up(t, rescale(t, nearby, each.zoom, INT16), each.entries)
        total = t.elementwise(
            "ADD", total, missing if each.unit == 1 else t.elementwise("MUL", missing, each.unit)
        )
    return rescale(t, total, 1 / STEP, INT16)
