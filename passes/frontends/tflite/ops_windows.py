"""Convolutions, pools and resizing. Each stands between transposes, which the passes cancel."""

from collections.abc import Sequence

import numpy as np
from ethosu.vela.tflite.Padding import Padding

from hilt.passes.base.errors import Refused
from hilt.passes.graph.helpers import shape_of
from hilt.passes.graph.limits import check_picked_axis

from .table import Call, Value, maps


def _pads(b: Call, sizes: Sequence[int], extents: Sequence[int], strides: Sequence[int]) -> list[int]:
    """In ONNX's order. SAME puts the odd one at the end."""
    if b.options["Padding"] == Padding.VALID:
        return [0] * 2 * len(sizes)
    totals = [
        max((size - 1) // stride * stride + extent - size, 0)
        for size, extent, stride in zip(sizes, extents, strides, strict=True)
    ]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _convolve(b: Call, x: Value, weights: Value, bias: Value | None) -> Value:
    """`weights` are in ONNX's layout."""
    _, *sizes, channels = shape_of(x)
    _, group_channels, *kernel = shape_of(weights)
    axes = "DHW"[-len(sizes) :]
    strides = [b.options[f"Stride{axis}"] for axis in axes]
    dilations = [b.options[f"Dilation{axis}Factor"] for axis in axes]
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    y = b(
        "Conv",
        *filter(None, [b.channels_first(x), weights, bias]),
        strides=strides,
        dilations=dilations,
        pads=_pads(b, sizes, extents, strides),
        group=channels // group_channels,
    )
    return b.channels_last(b.activate(y))


_KERNEL_ORDERS = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}


@maps(*_KERNEL_ORDERS)
def _conv(b: Call, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return _convolve(b, x, b.transpose(weights, _KERNEL_ORDERS[b.op]), bias)


@maps("TRANSPOSE_CONV")
def _transpose_conv(b: Call, shape: Value, weights: Value, x: Value, bias: Value | None = None) -> Value:
    sizes, kernel = b.ints(shape)[1:3], shape_of(weights)[1:3]
    strides = [b.options["StrideH"], b.options["StrideW"]]
    before = _pads(b, sizes, kernel, strides)[:2]
    after = [
        (shape_of(x)[1 + axis] - 1) * strides[axis] + kernel[axis] - before[axis] - sizes[axis]
        for axis in range(2)
    ]
    if any(-rest >= stride for rest, stride in zip(after, strides, strict=True)):
        raise Refused(f"its input is too small for an output of {sizes[0]} by {sizes[1]}")
    y = b(
        "ConvTranspose",
        *filter(None, [b.channels_first(x), b.transpose(weights, (3, 0, 1, 2)), bias]),
        strides=strides,
        pads=before + [max(rest, 0) for rest in after],
        output_padding=[max(-rest, 0) for rest in after],
    )
    return b.channels_last(b.activate(y))


@maps("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(b: Call, x: Value) -> Value:
    kernel = [b.options["FilterHeight"], b.options["FilterWidth"]]
    strides = [b.options["StrideH"], b.options["StrideW"]]
    window = {"kernel_shape": kernel, "strides": strides, "pads": _pads(b, shape_of(x)[1:3], kernel, strides)}
    x = b.channels_first(x)
    if b.op == "L2_POOL_2D":
        y = b("Sqrt", b("AveragePool", b("Mul", x, x), **window))
    else:
        y = b("MaxPool" if b.op == "MAX_POOL_2D" else "AveragePool", x, **window)
    return b.channels_last(b.activate(y))


def _resize(b: Call, x: Value, sizes: Sequence[int], coordinates: str, **attributes: str) -> Value:
    x = b.channels_first(x)
    shape = [*shape_of(x)[:2], *sizes]
    y = b("Resize", x, None, None, shape, coordinate_transformation_mode=coordinates, **attributes)
    return b.channels_last(y)


@maps("RESIZE_BILINEAR")
def _resize_bilinear(b: Call, x: Value, size: Value) -> Value:
    coordinates = "half_pixel" if b.options["HalfPixelCenters"] else "asymmetric"
    coordinates = "align_corners" if b.options["AlignCorners"] else coordinates
    return _resize(b, x, b.ints(size), coordinates, mode="linear")


@maps("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(b: Call, x: Value, size: Value) -> Value:
    """Only plain repetition becomes a Resize. Elsewhere float32 rounding decides ties, so gather."""
    pairs = list(zip(shape_of(x)[1:3], b.ints(size), strict=True))
    picks = [_nearest(b, old, new) for old, new in pairs]
    if all(
        pick == np.repeat(range(old), new // old).tolist()
        for pick, (old, new) in zip(picks, pairs, strict=True)
    ):
        return _resize(b, x, b.ints(size), "asymmetric", mode="nearest", nearest_mode="floor")
    return b("Gather", b("Gather", x, picks[0], axis=1), picks[1], axis=2)


def _nearest(b: Call, old: int, new: int) -> list[int]:
    check_picked_axis(old, new)
    aligned = int(b.options["AlignCorners"])
    shortened = aligned if new > 1 else 0
    scale = np.float32(old - shortened) / np.float32(new - shortened)
    places = (np.arange(new, dtype=np.float32) + np.float32(b.options["HalfPixelCenters"] / 2)) * scale
    return [min(int(place + aligned / 2), old - 1) for place in places.tolist()]
