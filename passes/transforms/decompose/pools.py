"""Pools. Their primitives have one or two spatial axes, no dilation, and no padding or ceiling mode."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, rank_of, shape_of
from hilt.passes.graph.rewrite import Rule

from .movement import take
from .window_geometry import Axis, axes_of, has_exactly, spelt_out


def _is_native_pool(axes: list[Axis]) -> bool:
    return len(axes) < 3 and all(
        axis.dilation == 1 and max(axis.before, axis.overhang) < axis.kernel for axis in axes
    )


def _is_global(axes: list[Axis]) -> bool:
    return all(axis.windows == 1 and axis.taps().tolist() == [list(range(axis.size))] for axis in axes)


def _max_pool(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    if any(indices.uses() for indices in node.outputs[1:]):
        raise Refused("TOSA's pools do not give the indices of their maxima")
    axes = axes_of(node, x, tuple(attribute(node, "kernel_shape")))
    if _is_global(axes):
        return b("ReduceMax", x, list(range(2, rank_of(x))))
    if not _is_native_pool(axes) or dtype_of(x) == np.uint8:
        return _separable_max(b, x, axes)
    attributes = spelt_out(axes)
    return None if len(node.outputs) == 1 and has_exactly(node, attributes) else b("MaxPool", x, **attributes)


def _separable_max(b: Builder, x: ir.Value, axes: list[Axis]) -> ir.Value:
    """The maximum of the taps, axis by axis. A tap in the padding reads another tap of its window instead."""
    for index, axis in enumerate(axes, start=2):
        taps = axis.taps()
        inside = (taps >= 0) & (taps < axis.size)
        if not inside.any(axis=1).all():
            raise Refused("one of its windows lies wholly in the padding")
        stand_ins = np.take_along_axis(taps, inside.argmax(axis=1)[:, None], axis=1)
        x = b("Max", *(take(b, x, index, column) for column in np.where(inside, taps, stand_ins).T))
    return x


def _average_pool(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    axes = axes_of(node, x, tuple(attribute(node, "kernel_shape")))
    if _is_global(axes):
        return b("GlobalAveragePool", x)
    counts_padding = attribute(node, "count_include_pad") and any(a.before or a.overhang for a in axes)
    if counts_padding or not _is_native_pool(axes):
        return _average_by_convolution(b, node, x, axes)
    attributes = spelt_out(axes)
    return None if has_exactly(node, attributes) else b("AveragePool", x, **attributes)


def _average_by_convolution(b: Builder, node: ir.Node, x: ir.Value, axes: list[Axis]) -> ir.Value:
    """A depthwise convolution averages whole windows; those at the border are then scaled to their count."""
    counts = []
    for axis in axes:
        low, high = (-axis.before, axis.after) if attribute(node, "count_include_pad") else (0, 0)
        counts.append(((axis.taps() >= low) & (axis.taps() < axis.size + high)).sum(axis=1))
    count = reduce(np.multiply.outer, counts)
    if not count.all():
        raise Refused("one of its windows lies wholly in the padding")
    if count.min() == count.max():
        return _box_filter(b, b, x, axes, 1 / count.max())
    mean = _box_filter(b, b.wide, x, axes, 1 / count.max())
    return b("Mul", mean, (count.max() / count).astype(dtype_of(x)))


def _box_filter(
    b: Builder, add: Callable[..., ir.Value], x: ir.Value, axes: list[Axis], weight: float
) -> ir.Value:
    """`weight` times the sum over each window, by a convolution that `add` adds."""
    batch, channels, *sizes = shape_of(x)
    groups = 1 if len(axes) == 3 else channels  # TOSA has no depthwise convolution in 3-D
    x = b.reshape(x, (batch * channels // groups, groups, *sizes))
    weights = np.full((groups, 1, *(axis.kernel for axis in axes)), weight, dtype_of(x))
    sums = add("Conv", x, weights, **spelt_out(axes), group=groups)
    return b.reshape(sums, (batch, channels, *(axis.windows for axis in axes)))


def _lp_pool(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    p = attribute(node, "p")
    if p < 1:
        raise Refused(f"its p is {p}, and a norm needs 1 or more")
    powers = b.wide("Mul", x, x) if p == 2 else b.wide("Abs", x)
    if p > 2:
        powers = b.wide("Pow", powers, float(p))
    add = b if p == 1 else b.wide
    if node.op_type == "GlobalLpPool":
        sums = add("ReduceSum", powers, list(range(2, rank_of(x))), noop_with_empty_axes=1)
    else:
        sums = _box_filter(b, add, powers, axes_of(node, x, tuple(attribute(node, "kernel_shape"))), 1.0)
    if p == 1:
        return sums
    return b("Sqrt", sums) if p == 2 else b("Pow", sums, 1 / p)


def _padded_average_pool(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    """As a convolution it can round to the output's own scale, which AVG_POOL2D cannot."""
    axes = axes_of(node, x, tuple(attribute(node, "kernel_shape")))
    return _average_by_convolution(b, node, x, axes) if any(attribute(node, "pads")) else None


RULES: dict[str, Rule] = {
    "AveragePool": _average_pool,
    "GlobalLpPool": _lp_pool,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
}
INTEGER_RULES: dict[str, Rule] = {"AveragePool": _padded_average_pool}
