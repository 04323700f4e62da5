"""Convolutions and pools. Their primitives have every attribute spelt out, and no padding or ceiling mode."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from ..builder import Builder
from ..errors import Refused
from ..graph import attribute, dtype_of, is_constant, rank_of, shape_of
from ..program import Array
from ..rewrite import Rule
from .movement import result_shape, take
from .normalization import along_channels


@dataclass(frozen=True)
class _Axis:
    """A window's way along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input: less than `after`, or more under `ceil_mode`."""
        return max((self.windows - 1) * self.stride + self.reach - self.before - self.size, 0)

    def taps(self) -> Array:
        """The input position of each tap of each window."""
        starts = np.arange(self.windows) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)


def _axes(node: ir.Node, x: ir.Value, kernel: tuple[int, ...]) -> list[_Axis]:
    count = rank_of(x) - 2
    if not 1 <= count <= 3:
        raise Refused(f"it has {count} spatial axes, and TOSA has windows of 1 to 3")
    mode = attribute(node, "auto_pad")
    strides, dilations = (attribute(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = (mode == "NOTSET" and attribute(node, "pads")) or [0] * 2 * count
    axes = []
    for index, (size, windows) in enumerate(zip(shape_of(x)[2:], result_shape(node)[2:], strict=True)):
        before, after = pads[index::count]
        axis = _Axis(size, kernel[index], strides[index], dilations[index], before, after, windows)
        if mode.startswith("SAME"):
            total = axis.overhang
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            axis = replace(axis, before=before, after=total - before)
        axes.append(axis)
    return axes


def _spelt_out(axes: list[_Axis]) -> dict[str, Any]:
    return {
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "pads": [axis.before for axis in axes] + [axis.overhang for axis in axes],
    }


def _has_exactly(node: ir.Node, attributes: dict[str, Any]) -> bool:
    return set(node.attributes) == set(attributes) and all(
        np.array_equal(attribute(node, name), value) for name, value in attributes.items()
    )


def _conv(
    b: Builder, node: ir.Node, x: ir.Value, weight: ir.Value, bias: ir.Value | None = None
) -> ir.Value | None:
    """The primitive has a constant bias, and is dense or, in one and two dimensions, depthwise."""
    filters, depth, *kernel = shape_of(weight)
    groups, channels = attribute(node, "group"), shape_of(x)[1]
    if channels != depth * groups or filters % groups:
        raise Refused(f"its input has {channels} channels, but its weights are for {depth * groups}")
    attributes = _spelt_out(_axes(node, x, tuple(kernel))) | {"group": groups}
    zeros = b.constant(np.zeros(filters, dtype_of(x)))
    if bias is not None and not is_constant(bias):
        return b("Add", b.wide("Conv", x, weight, zeros, **attributes), along_channels(b, bias, x))
    if groups > 1 and (depth > 1 or len(kernel) == 3):
        width = filters // groups
        parts = [
            b(
                "Conv",
                b.slice(x, 1, group * depth, (group + 1) * depth),
                *(b.slice(value, 0, group * width, (group + 1) * width) for value in (weight, bias or zeros)),
                **attributes | {"group": 1},
            )
            for group in range(groups)
        ]
        return b.concat(parts, 1)
    return (
        None if bias and _has_exactly(node, attributes) else b("Conv", x, weight, bias or zeros, **attributes)
    )


def _is_native_pool(axes: list[_Axis]) -> bool:
    return len(axes) < 3 and all(
        axis.dilation == 1 and max(axis.before, axis.overhang) < axis.kernel for axis in axes
    )


def _is_global(axes: list[_Axis]) -> bool:
    return all(axis.windows == 1 and axis.taps().tolist() == [list(range(axis.size))] for axis in axes)


def _max_pool(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    axes = _axes(node, x, tuple(attribute(node, "kernel_shape")))
    if _is_global(axes):
        return b("ReduceMax", x, list(range(2, rank_of(x))))
    if not _is_native_pool(axes) or dtype_of(x) == np.uint8:
        return _separable_max(b, x, axes)
    attributes = _spelt_out(axes)
    return (
        None if len(node.outputs) == 1 and _has_exactly(node, attributes) else b("MaxPool", x, **attributes)
    )


def _separable_max(b: Builder, x: ir.Value, axes: list[_Axis]) -> ir.Value:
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
    axes = _axes(node, x, tuple(attribute(node, "kernel_shape")))
    if _is_global(axes):
        return b("GlobalAveragePool", x)
    counts_padding = attribute(node, "count_include_pad") and any(a.before or a.overhang for a in axes)
    if counts_padding or not _is_native_pool(axes):
        return _average_by_convolution(b, node, x, axes)
    attributes = _spelt_out(axes)
    return None if _has_exactly(node, attributes) else b("AveragePool", x, **attributes)


def _average_by_convolution(b: Builder, node: ir.Node, x: ir.Value, axes: list[_Axis]) -> ir.Value:
    """A depthwise convolution averages whole windows; those at the border are then scaled to their count."""
    counts = []
    for axis in axes:
        low, high = (-axis.before, axis.after) if attribute(node, "count_include_pad") else (0, 0)
        counts.append(((axis.taps() >= low) & (axis.taps() < axis.size + high)).sum(axis=1))
    count = reduce(np.multiply.outer, counts)
    if not count.all():
        raise Refused("one of its windows lies wholly in the padding")
    batch, channels, *sizes = shape_of(x)
    if len(axes) == 3:  # TOSA has no depthwise convolution in 3-D
        x, channels = b.reshape(x, (batch * channels, 1, *sizes)), 1
    weight = np.full((channels, 1, *(axis.kernel for axis in axes)), 1 / count.max(), dtype_of(x))
    attributes = _spelt_out(axes) | {"group": channels}
    if count.min() == count.max():
        mean = b("Conv", x, weight, **attributes)
    else:
        mean = b("Mul", b.wide("Conv", x, weight, **attributes), (count.max() / count).astype(dtype_of(x)))
    return b.reshape(mean, result_shape(node))


def _padded_average_pool(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    """An Ethos-U rounds the average of a partial window otherwise than TOSA does."""
    axes = _axes(node, x, tuple(attribute(node, "kernel_shape")))
    return _average_by_convolution(b, node, x, axes) if any(attribute(node, "pads")) else None


RULES: dict[str, Rule] = {"AveragePool": _average_pool, "Conv": _conv, "MaxPool": _max_pool}
INTEGER_RULES: dict[str, Rule] = {"AveragePool": _padded_average_pool}
