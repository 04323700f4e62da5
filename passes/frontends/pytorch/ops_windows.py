"""Convolutions, pools and interpolation."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.graph.helpers import rank_of, shape_of

from .builder import Builder, Unmapped, Value, maps, per_axis

_INT64 = ir.DataType.INT64
_Ints = Sequence[int]
_Pooled = tuple[Value, Callable[[], Value]]


def _batched(g: Builder, x: Value, axes: int, build: Callable[[Value], Value]) -> Value:
    """PyTorch's layers also take one sample without its batch axis."""
    if rank_of(x) == axes + 2:
        return build(x)
    return g.reshape(build(g.reshape(x, [1, *shape_of(x)])), g.shape)


@maps("convolution")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: _Ints,
    padding: _Ints | str,
    dilation: _Ints,
    transposed: bool,
    output_padding: _Ints,
    groups: int,
) -> Value:
    kernel = shape_of(weight)[2:]
    axes = len(kernel)
    dilation = per_axis(dilation, axes)
    if isinstance(padding, str):
        totals = [d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilation, strict=True)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = per_axis(padding, axes) * 2
    attributes: dict[str, Any] = {"strides": per_axis(stride, axes), "dilations": dilation, "pads": pads}
    if transposed:
        attributes["output_padding"] = per_axis(output_padding, axes)
    op = "ConvTranspose" if transposed else "Conv"
    return _batched(
        g, x, axes, lambda x: g.op(op, x, weight, bias, kernel_shape=kernel, group=groups, **attributes)
    )


@maps("conv1d", "conv2d", "conv3d", "conv1d.padding", "conv2d.padding", "conv3d.padding")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: _Ints,
    padding: _Ints | str,
    dilation: _Ints,
    groups: int,
) -> Value:
    return convolution(g, x, weight, bias, stride, padding, dilation, False, [0], groups)


@maps("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def conv_transpose(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: _Ints,
    padding: _Ints,
    output_padding: _Ints,
    groups: int,
    dilation: _Ints,
) -> Value:
    return convolution(g, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _window(axes: int, kernel: _Ints, stride: _Ints, padding: _Ints) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel, axes),
        "strides": per_axis(stride or kernel, axes),
        "pads": per_axis(padding, axes) * 2,
    }


def _max_pool(
    axes: int, g: Builder, x: Value, kernel: _Ints, stride: _Ints, padding: _Ints, dilation: _Ints, ceil: bool
) -> Value:
    window = _window(axes, kernel, stride, padding) | {"dilations": per_axis(dilation, axes)}
    return _batched(g, x, axes, lambda x: g.op("MaxPool", x, ceil_mode=int(ceil), **window))


def _max_pool_with_indices(
    axes: int, g: Builder, x: Value, kernel: _Ints, stride: _Ints, padding: _Ints, dilation: _Ints, ceil: bool
) -> _Pooled:
    geometry = (per_axis(each, axes) for each in (kernel, stride or kernel, padding, dilation))
    taps = [
        [[at for at in range(start, start + k * d, d) if 0 <= at < size] for start in range(-p, n * s - p, s)]
        for size, n, k, s, p, d in zip(shape_of(x)[-axes:], g.shape[-axes:], *geometry, strict=True)
    ]
    return _max_pool(axes, g, x, kernel, stride, padding, dilation, ceil), partial(_indices, g, x, taps)


def _adaptive_max_pool(axes: int, g: Builder, x: Value, _: object) -> _Pooled:
    taps = [[range(*span) for span in spans] for spans in _adaptive_windows(axes, g, x)]
    return _adaptive_pool("Max", axes, g, x, _), partial(_indices, g, x, taps)


def _indices(g: Builder, x: Value, taps: Sequence[Sequence[_Ints]]) -> Value:
    """Where in its plane each window's first maximum lies. `taps` are the windows' positions, by axis."""
    axes, places = len(taps), np.zeros((1, 1), np.int64)
    if not all(window for windows in taps for window in windows):
        g.refuse("one of its windows lies wholly in the padding")
    for windows, size in zip(taps, shape_of(x)[-axes:], strict=True):
        longest = max(map(len, windows))
        own = np.array([[*window, *[window[-1]] * (longest - len(window))] for window in windows])
        places = (places[:, None, :, None] * size + own[:, None]).reshape(len(places) * len(own), -1)
    planes = g.reshape(x, [math.prod(g.shape[:-axes]), math.prod(shape_of(x)[-axes:])])
    best = g.op("ArgMax", g.op("Gather", planes, g.constant(places, _INT64), axis=1), axis=2, keepdims=0)
    picks = g.op("Add", best, g.constant(np.arange(len(places)) * places.shape[1], _INT64))
    return g.reshape(g.op("Gather", g.constant(places.ravel(), _INT64), picks), g.shape)


def _average_pool(
    axes: int,
    g: Builder,
    x: Value,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    ceil: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    window = _window(axes, kernel, stride, padding)
    window["count_include_pad"] = int(any(window["pads"]) and (count_padding or divisor is not None))
    mean = _batched(g, x, axes, lambda x: g.op("AveragePool", x, ceil_mode=int(ceil), **window))
    if divisor is None:
        return mean
    # With `ceil`, the last window of an axis may reach past the padding, and then averages fewer values.
    sizes = zip(shape_of(x)[-axes:], g.shape[-axes:], strict=True)
    taps = [
        np.minimum(length, size + 2 * pad - step * np.arange(count))
        for (size, count), length, step, pad in zip(
            sizes, window["kernel_shape"], window["strides"], window["pads"][:axes], strict=True
        )
    ]
    factors = reduce(np.multiply.outer, taps) / divisor
    return (
        g.scale(mean, factors.max())
        if factors.min() == factors.max()
        else g.op("Mul", mean, g.constant(factors))
    )


def _adaptive_windows(axes: int, g: Builder, x: Value) -> list[list[tuple[int, int]]]:
    return [
        [(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]
        for size, count in zip(shape_of(x)[-axes:], g.shape[-axes:], strict=True)
    ]


def _adaptive_pool(kind: str, axes: int, g: Builder, x: Value, _: object) -> Value:
    """One pool where the windows are evenly spaced, and else a reduction for each window, axis by axis."""
    if set(g.shape[-axes:]) == {1}:
        return _batched(g, x, axes, lambda x: g.op(f"Global{kind}Pool", x))
    windows = _adaptive_windows(axes, g, x)
    kernel = [spans[0][1] for spans in windows]
    strides = [max(1, spans[1][0]) if len(spans) > 1 else 1 for spans in windows]
    if all(
        span == (index * stride, index * stride + length)
        for spans, length, stride in zip(windows, kernel, strides, strict=True)
        for index, span in enumerate(spans)
    ):
        return _batched(g, x, axes, lambda x: g.op(f"{kind}Pool", x, kernel_shape=kernel, strides=strides))
    reduction = "ReduceMax" if kind == "Max" else "ReduceMean"
    for axis, spans in enumerate(windows, -axes):
        x = g.op("Concat", *(g.op(reduction, g.slice(x, axis, *s), g.ints([axis])) for s in spans), axis=axis)
    return x


for _axes in (1, 2, 3):
    maps(f"max_pool{_axes}d")(partial(_max_pool, _axes))
    maps(f"max_pool{_axes}d_with_indices")(partial(_max_pool_with_indices, _axes))
    maps(f"avg_pool{_axes}d")(partial(_average_pool, _axes))
    maps(f"adaptive_max_pool{_axes}d")(partial(_adaptive_max_pool, _axes))
    maps(f"adaptive_avg_pool{_axes}d")(partial(_adaptive_pool, "Average", _axes))
for _axes in (2, 3):
    maps(f"_adaptive_avg_pool{_axes}d")(partial(_adaptive_pool, "Average", _axes))


def _resize(g: Builder, x: Value, factors: Sequence[float] | None, **attributes: Any) -> Value:
    """Given factors place the samples, even where the output's size was rounded down."""
    sizes = zip(shape_of(x)[2:], factors or (), g.shape[2:], strict=False)
    if all(size * factor == result for size, factor, result in sizes):
        return g.op("Resize", x, None, None, g.ints(g.shape), **attributes)
    assert factors is not None
    kept = [size == result for size, result in zip(shape_of(x)[2:], g.shape[2:], strict=True)]
    if attributes["mode"] == "linear":  # PyTorch copies an axis that keeps its size.
        factors = [1 if is_kept else factor for is_kept, factor in zip(kept, factors, strict=True)]
    elif all(kept):
        g.refuse("its scale factor changes no size, and kernels disagree on whether it moves the samples")
    elif any(is_kept and factor != 1 for is_kept, factor in zip(kept, factors, strict=True)):
        raise Unmapped
    return g.op("Resize", x, None, g.constant([1, 1, *factors], ir.DataType.FLOAT), **attributes)


@maps("upsample_nearest1d.vec", "upsample_nearest2d.vec", "upsample_nearest3d.vec")
def nearest(g: Builder, x: Value, _: object, factors: Sequence[float] | None) -> Value:
    return _resize(
        g, x, factors, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


@maps("_upsample_nearest_exact1d.vec", "_upsample_nearest_exact2d.vec", "_upsample_nearest_exact3d.vec")
def nearest_exact(g: Builder, x: Value, _: object, factors: Sequence[float] | None) -> Value:
    return _resize(
        g,
        x,
        factors,
        mode="nearest",
        coordinate_transformation_mode="half_pixel",
        nearest_mode="round_prefer_ceil",
    )


def _interpolate(
    mode: str, g: Builder, x: Value, _: object, align_corners: bool, factors: Sequence[float] | None
) -> Value:
    if align_corners:
        return _resize(g, x, None, mode=mode, coordinate_transformation_mode="align_corners")
    return _resize(g, x, factors, mode=mode, coordinate_transformation_mode="half_pixel")


maps("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")(
    partial(_interpolate, "linear")
)
maps("upsample_bicubic2d.vec")(partial(_interpolate, "cubic"))
