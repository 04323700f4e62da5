"""Lowerings of float ops whose inputs and output are quantized."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.storage import BOOL, INT8, INT16, INT32, Grid
from hilt.passes.graph.helpers import attribute, axis_of, integers_of, is_float, op_name, operands, shape_of
from hilt.passes.graph.primitives import SELECTING

from . import division, norms, plain, resize, windows
from .fixed_point import (
    byte_planes,
    centred,
    common_scale,
    on_grid,
    requantize,
    rescale,
    to_grid,
)
from .ops import Ops
from .reciprocals import reciprocal, scale_rows
from .tables import table16
from .tensor import Tensor, constant, storage_type

Lowering = Callable[..., Tensor]
"""`lowering(ops, node, grid, *inputs)` returns the node's output on `grid`."""

# exp(-12) is below half a step of the 16-bit table.
_SOFTMAX_SPAN = 12.0


def _selecting(t: Ops, node: ir.Node, grid: Grid, *inputs: Tensor) -> Tensor:
    pairs = zip(operands(node), inputs, strict=True)
    aligned = [requantize(t, tensor, grid) if is_float(value) else tensor for value, tensor in pairs]
    return on_grid(plain.LOWERINGS[op_name(node)](t, node, *aligned), grid)


def _extreme(op: str, t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor) -> Tensor:
    wide = [centred(t, requantize(t, each, grid)) for each in (x, y)]
    return to_grid(t, t.elementwise(op, *wide), grid.scale, grid)


def clamp(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    """A Clip. It costs nothing where the ends of the grid already do its work."""
    low, high = (int(x.grid.quantize(bound)) for bound in plain.clip_bounds(node))
    limits = np.iinfo(x.dtype)
    return x if (low, high) == (limits.min, limits.max) else t.clamp(x, low, high)


def _add(op: str, t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor) -> Tensor:
    x, y, scale = common_scale(t, *t.operands(x, y))
    return to_grid(t, t.elementwise(op, x, y), scale, grid)


def _multiply(t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor) -> Tensor:
    x, y = t.operands(x, y)
    return to_grid(t, t.elementwise("MUL", centred(t, x), centred(t, y)), x.scale * y.scale, grid)


def _layer(
    accumulate: plain.Lowering, t: Ops, node: ir.Node, grid: Grid, x: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    if bias.data is None:
        raise Refused("its bias is not a constant")
    scales = x.scale * (weight.scale if weight.channel_scales is None else weight.channel_scales)
    real_bias = bias.data * (bias.scale if bias.channel_scales is None else bias.channel_scales)
    sums = accumulate(t, node, x, weight, constant(np.rint(real_bias / scales), windows.accumulator_type(x)))
    return t.reshape(to_grid(t, sums, scales, grid), shape_of(node.outputs[0]))


def _matmul(t: Ops, node: ir.Node, grid: Grid, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == y.dtype and f"{x.dtype} MATMUL" not in t.capabilities.missing_forms:
        return to_grid(t, windows.matmul(t, x, y), x.scale * y.scale, grid)
    # Long multiplication in bytes. The partial products give up low bits so that their sum fits 32.
    digits = [
        [(each, 1)] if each.dtype == INT8 else list(zip(byte_planes(t, each), (256, 1), strict=True))
        for each in (x, y)
    ]
    dropped = 2 ** max((x.shape[2] << 8 * (x.dtype.itemsize + y.dtype.itemsize)).bit_length() - 29, 0)
    terms = [
        rescale(t, windows.matmul(t, a, b), a_weight * b_weight / dropped, INT32)
        for (a, a_weight), (b, b_weight) in itertools.product(*digits)
    ]
    return to_grid(t, reduce(partial(t.elementwise, "ADD"), terms), x.scale * y.scale * dropped, grid)


def _average_pool(t: Ops, node: ir.Node, grid: Grid, x: Tensor) -> Tensor:
    """AVG_POOL2D cannot change the scale, so a pool that does is a depthwise convolution."""
    if x.grid == grid:
        return windows.pool(t, node, x)
    scale = x.scale / math.prod(attribute(node, "kernel_shape"))
    return t.reshape(to_grid(t, windows.window_sums(t, node, x), scale, grid), shape_of(node.outputs[0]))


def _sum(is_mean: bool, t: Ops, node: ir.Node, grid: Grid, x: Tensor, _: Tensor) -> Tensor:
    axes = integers_of(operands(node)[1])
    count = math.prod(x.shape[axis] for axis in axes)
    scale = x.scale / count if is_mean else x.scale
    # Give up as many low bits as it takes for the sum to fit 32.
    dropped = 2 ** max((count << 8 * x.dtype.itemsize).bit_length() - 31, 0)
    total = _divided_sum(t, x, axes, dropped)
    return t.reshape(to_grid(t, total, scale * dropped, grid), shape_of(node.outputs[0]))


def _divided_sum(t: Ops, x: Tensor, axes: Sequence[int], divisor: int) -> Tensor:
    """Each part's sum is exact. Rounding single values would add up to a bias."""
    sums = [t.reduce("REDUCE_SUM", centred(t, part), axes) for part in _parts(t, x, axes, divisor)]
    if divisor > 1:
        sums = [rescale(t, each, 1 / divisor, INT32) for each in sums]
    return reduce(partial(t.elementwise, "ADD"), sums)


def _parts(t: Ops, x: Tensor, axes: Sequence[int], count: int) -> Iterator[Tensor]:
    """Slices along `axes`, each with at most one `count`th of the values."""
    if count == 1:
        yield x
        return
    axis = max(axes, key=x.shape.__getitem__)
    length = x.shape[axis]
    step = max(length // count, 1)
    for start in range(0, length, step):
        part = t.slice_axis(x, axis, start, min(step, length - start))
        yield from _parts(t, part, axes, math.ceil(count * step / length))


def _softmax(t: Ops, node: ir.Node, grid: Grid, x: Tensor) -> Tensor:
    """exp(x - max) from a 16-bit table, times the reciprocal of its sum."""
    axes = [axis_of(node)]
    spared = max((x.shape[axes[0]] - 1).bit_length() - 16, 0)  # low bits, so that the sum fits 32
    below_max = t.elementwise("SUB", centred(t, x), centred(t, t.reduce("REDUCE_MAX", x, axes)))
    step = _SOFTMAX_SPAN / 32768
    # Past this factor one step down already saturates.
    indices = rescale(t, below_max, min(x.scale / step, 2**13), INT16)
    powers = table16(t, indices, lambda stored: 32767 * np.exp(np.minimum(stored, 0) * step))
    total = _divided_sum(t, powers, axes, 2**spared)
    inverse = reciprocal(t, t.row_figures(total), 14 - spared)
    return scale_rows(t, powers, inverse, total.shape, 2.0**-spared, grid, bits=30 + spared)


def _cast(t: Ops, node: ir.Node, grid: Grid, x: Tensor) -> Tensor:
    """From integers or booleans, which count in steps of 1."""
    return to_grid(t, t.cast(x, INT32), 1.0, grid)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(SELECTING, _selecting),
    **division.LOWERINGS,
    "Add": partial(_add, "ADD"),
    "Cast": _cast,
    "MatMul": _matmul,
    "Max": partial(_extreme, "MAXIMUM"),
    "Min": partial(_extreme, "MINIMUM"),
    "Mul": _multiply,
    "ReduceMean": partial(_sum, True),
    "ReduceSum": partial(_sum, False),
    "Softmax": _softmax,
    "hilt.Cosine": norms.cosine,
    "hilt.Normalize": norms.normalize_integers,
    "Sub": partial(_add, "SUB"),
    "hilt.AveragePool": _average_pool,
    "hilt.Conv": partial(_layer, windows.conv),
    "hilt.ConvTranspose": partial(_layer, windows.conv_transpose),
    "hilt.LinearResize": resize.linear,
    "hilt.Linear": partial(_layer, windows.linear),
}


def _compare(op: str, t: Ops, node: ir.Node, x: Tensor, y: Tensor) -> Tensor:
    x, y, _ = common_scale(t, *t.same_rank(x, y))
    return t.elementwise(op, x, y)


def _truncate(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    """A cast to booleans, or to integers towards zero."""
    result, steps = storage_type(node.outputs[0]), centred(t, x)
    if result == BOOL:
        return t.cast(steps, BOOL)
    # Half a unit less, rounded to nearest, is the magnitude rounded down.
    half_unit = min(math.floor(128 / x.scale * (1 - 2**-22)), 2**28)
    lowered = t.elementwise("SUB", t.elementwise("MUL", t.unary("ABS", steps), 256), half_unit)
    magnitude = t.elementwise("MAXIMUM", rescale(t, lowered, x.scale / 256, INT32), 0)
    sign = t.elementwise("MINIMUM", t.elementwise("MAXIMUM", steps, -1), 1)
    return t.cast(t.elementwise("MUL", magnitude, sign), result)


DECISIONS: dict[str, plain.Lowering] = {
    "Cast": _truncate,
    "ArgMax": plain.argmax,
    "Equal": partial(_compare, "EQUAL"),
    "Greater": partial(_compare, "GREATER"),
    "GreaterOrEqual": partial(_compare, "GREATER_EQUAL"),
}
"""Ops that read quantized values and give indices or booleans."""
