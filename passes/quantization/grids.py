"""Turn ranges into scales and zero points."""

import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..base.storage import INT8, INT16, DType, Grid
from ..graph.helpers import operands, produced_by
from .annotate import Annotation, inherited_from, tolerates_clipping, wants_16_bits
from .calibrate import Range, Statistics
from .spread import Spread

# A tensor that was all zero has no scale of its own. This one is too fine to coarsen a sum that it enters.
_SCALE_OF_ZEROS = 2.0**-16
_FINEST_SCALE = 2.0**-60

# At 16 bits, clipping a value that calibration did not see costs far more than the bit that avoids it.
_HEADROOM = 2.0
_MANY_SAMPLES = 16
_ENOUGH_STEPS = 64
"""For a standard deviation. That is 47 dB."""

# The bias may take this much of a 32-bit accumulator.
LARGEST_BIAS = 2**30


def _grid_for(span: Range, dtype: DType, headroom: float = 1.0) -> Grid:
    """int8 is asymmetric. int16 is symmetric, as TOSA requires."""
    if dtype == INT16:
        return Grid(INT16, _storable(headroom * max(-span.low, span.high) / 32767), 0)
    scale = _storable((span.high - span.low) / 255)
    return Grid(INT8, scale, int(np.clip(round(-128 - span.low / scale), -128, 127)))


def _headroom(seen: Statistics) -> float:
    """Less, where narrow channels are short of steps and the range rests on many samples."""
    if not seen.spread or seen.spread.samples < _MANY_SAMPLES:
        return _HEADROOM
    steps = seen.spread.narrow_deviation / _grid_for(seen.whole_range(), INT16).scale
    return float(np.clip(steps / _ENOUGH_STEPS, 1, _HEADROOM))


def _storable(scale: float) -> float:
    return float(np.float32(max(scale, _FINEST_SCALE) if scale else _SCALE_OF_ZEROS))


def _grid_of_whole_numbers(seen: Statistics, dtype: DType) -> Grid | None:
    """The finest that holds each of them exactly: its scale is a power of two, up to 1."""
    span = seen.whole_range()
    if not seen.is_whole or span == Range() or _grid_for(span, dtype).scale > 1:
        return None
    scale = min(2.0 ** math.ceil(math.log2(_grid_for(span, dtype, _HEADROOM).scale)), 1.0)
    return Grid(dtype, scale, 0 if dtype == INT16 else round(-128 - span.low / scale))


def grid_of_constant(array: Array, dtype: DType, *, is_near_jump: bool = False) -> Grid:
    seen = Statistics().add(array)
    return (_grid_of_whole_numbers(seen, dtype) if is_near_jump else None) or _grid_for(
        seen.whole_range(), dtype
    )


def statistics_for(annotation: Annotation, in_16_bits: Collection[ir.Value]) -> dict[ir.Value, Statistics]:
    """Empty ones, each of which will count only what its grid is chosen by."""
    found = {
        group[-1]: Statistics(spread=Spread())
        if group[-1] in in_16_bits
        else Statistics(may_clip=tolerates_clipping(group[-1]) and not wants_16_bits(group))
        for group in annotation.groups
    }
    # State goes round on one grid, or it would be rounded anew in every run.
    for new, old in annotation.state.items():
        found[new] = found[old] = Statistics(spread=found[new].spread or found[old].spread)
    return found


def choose_grids(annotation: Annotation, statistics: dict[ir.Value, Statistics]) -> dict[ir.Value, Grid]:
    grids = dict(annotation.given)
    for group in annotation.groups:
        seen = statistics[group[-1]]
        wide = seen.spread is not None or wants_16_bits(group)
        span = seen.best_range(255) if seen.may_clip else seen.whole_range()
        grid = _grid_for(span, INT16 if wide else INT8, _headroom(seen))
        is_near_jump = not annotation.around_jumps.isdisjoint(group)
        exact = _grid_of_whole_numbers(seen, grid.dtype) if is_near_jump else None
        source = inherited_from(group, annotation.tabulated)
        pool = produced_by(group[0], "hilt.AveragePool")
        pooled = grids.get(operands(pool)[0]) if pool else None
        if group[-1] in annotation.given:
            grid = annotation.given[group[-1]]
        elif annotation.state.get(group[-1]) in grids:
            grid = grids[annotation.state[group[-1]]]
        elif source is not None:
            grid = grids[source]
        elif exact:
            grid = exact
        elif pooled and _loses_at_most_one_bit(pooled, grid, span):
            grid = pooled
        grids |= dict.fromkeys(group, grid)
    return grids


def _loses_at_most_one_bit(shared: Grid, own: Grid, span: Range) -> bool:
    """An average pool that keeps its input's grid is a pooling op, which is cheaper than a convolution."""
    limits = np.iinfo(shared.dtype)
    low, high = shared.quantization.dequantize(np.array([limits.min - 1, limits.max + 1]))
    return (
        shared.dtype == own.dtype and shared.scale <= 2 * own.scale and low <= span.low and span.high <= high
    )


def weight_scales(weight: Array, axis: int, bias: Array, input_scale: float) -> Array:
    """One symmetric scale per output channel, coarse enough for its bias to fit the accumulator."""
    largest = np.abs(np.moveaxis(weight, axis, 0).reshape(weight.shape[axis], -1)).max(axis=1)
    scales = np.maximum(
        largest.astype(np.float64) / 127, np.abs(bias, dtype=np.float64) / input_scale / LARGEST_BIAS
    )
    return np.where(scales > 0, np.maximum(scales, _FINEST_SCALE), _SCALE_OF_ZEROS).astype(np.float32)
