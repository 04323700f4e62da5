"""Fixed-point building blocks: rescaling, and moving between grids."""

from dataclasses import replace

import numpy as np

from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT8, INT16, INT32, INT48, DType, Grid

from .ops import Ops
from .tensor import Tensor, constant
from .writer import SINGLE_ROUND

_MIN_SHIFT, _MAX_SHIFT = 2, 62


def multiplier_and_shift(factor: float | Array, bits: int) -> tuple[Array, Array]:
    """factor ~ multiplier / 2**shift, with the multiplier below 2**(bits - 1) and as large as can be."""
    factor, limit = np.asarray(factor, np.float64), 1 << (bits - 1)
    shift = np.minimum(np.maximum(bits - 1 - np.frexp(factor)[1], _MIN_SHIFT), _MAX_SHIFT)
    multiplier = np.rint(np.ldexp(factor, shift))
    carries = (multiplier == limit) & (shift > _MIN_SHIFT)
    return np.where(carries, limit // 2, np.minimum(multiplier, limit - 1)).astype(np.int64), shift - carries


def rescale(t: Ops, x: Tensor, factor: float | Array, dtype: DType, zero_point: int = 0) -> Tensor:
    """(x - its zero point) * factor + zero_point, saturated. An array has one factor per channel."""
    multiplier_type = INT16 if x.dtype == INT48 else INT32
    multipliers, shifts = multiplier_and_shift(np.ravel(factor), 8 * multiplier_type.itemsize)
    if len(shifts) > 1 and (multipliers == multipliers[0]).all() and (shifts == shifts[0]).all():
        multipliers, shifts = multipliers[:1], shifts[:1]
    inputs = [
        x,
        constant(multipliers, multiplier_type),
        constant(shifts, INT8),
        constant([x.zero_point], x.dtype),
        constant([zero_point], dtype),
    ]
    attributes = [multiplier_type == INT32, SINGLE_ROUND, len(shifts) > 1, False, False]
    return t.emit("RESCALE", inputs, x.shape, dtype, attributes)


def on_grid(x: Tensor, grid: Grid) -> Tensor:
    """Say what the numbers in `x` stand for."""
    return replace(x, scale=grid.scale, zero_point=grid.zero_point)


def to_grid(t: Ops, x: Tensor, scale: float | Array, grid: Grid) -> Tensor:
    """Round numbers that count in steps of `scale` to `grid`."""
    return on_grid(rescale(t, x, scale / grid.scale, grid.dtype, grid.zero_point), grid)


def requantize(t: Ops, x: Tensor, grid: Grid) -> Tensor:
    if x.grid == grid:
        return x
    if x.data is not None:
        return on_grid(constant(grid.quantize(x.grid.quantization.dequantize(x.data)), grid.dtype), grid)
    return to_grid(t, x, x.scale, grid)


def centred(t: Ops, x: Tensor, factor: int = 1) -> Tensor:
    """(x - its zero point) * factor, exactly, in 32 bits."""
    return rescale(t, x, factor, INT32)


def common_scale(t: Ops, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """Both in 32 bits, counting in steps of the same scale, with room to add them.

    The factors are whole, so nothing is rounded. TOSA's RESCALE of int16 allows none above 2**14.
    """
    step = max(each.scale / (t.int8_sum_factor if each.dtype == INT8 else 2**14) for each in (x, y))
    factors = [round(each.scale / step) for each in (x, y)]
    if factors[0] == factors[1]:
        return centred(t, x), centred(t, y), max(x.scale, y.scale)
    return centred(t, x, factors[0]), centred(t, y, factors[1]), step


def byte_planes(t: Ops, x: Tensor) -> tuple[Tensor, Tensor]:
    """An int16 tensor as two of int8: x = 256 * high + (low - its zero point)."""
    if x.data is not None:
        high, low = constant(x.data >> 8, INT8), constant((x.data & 255) - 128, INT8)
    else:
        lowered = t.elementwise("SUB", centred(t, x), 128)
        quotient = t.shift_right(lowered, 8, rounded=True)
        remainder = t.elementwise("SUB", lowered, t.elementwise("MUL", quotient, 256))
        high, low = rescale(t, quotient, 1, INT8), rescale(t, remainder, 1, INT8)
    return high, replace(low, zero_point=-128)
