"""Resize, one axis at a time. TOSA's RESIZE is for two axes, and lacks most of ONNX's modes.

Nearest neighbours are repeats or slices. Linear enlargement by whole factors is those repeats, smoothed by a
depthwise convolution. Any other interpolation is a product with a constant matrix. A target that asks for
RESIZE gets it where it serves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import (
    attribute,
    constant_of,
    dtype_of,
    integers_of,
    inverse,
    is_float,
    rank_of,
    shape_of,
)
from hilt.passes.graph.rewrite import Rule

from .movement import is_few_slices, result_shape, take
from .native_resize import Places, resized

_LARGEST_MATRIX = 2**22
_LARGEST_SMOOTHED_FACTOR = 8
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Taps:
    """Along one axis, the input positions that each output position reads (a row each), and their weights."""

    size: int
    indices: Array
    weights: Array

    def reads_like(self, other: "_Taps") -> bool:
        """Whether both give the same result. Rows are short runs, so a few moments tell them apart."""
        origin = self.indices[:, :1]
        own, others = [
            [(taps.weights * (taps.indices - origin) ** power).sum(1) for power in range(5)]
            for taps in (self, other)
        ]
        return np.allclose(own, others, rtol=0, atol=1e-6)


def _resize(
    may_be_native: bool,
    b: Builder,
    node: ir.Node,
    x: ir.Value,
    roi: ir.Value | None = None,
    scales: ir.Value | None = None,
    sizes: ir.Value | None = None,
) -> ir.Value:
    shape, result = shape_of(x), result_shape(node)
    axes = [axis % len(shape) for axis in attribute(node, "axes", range(len(shape)))]
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    spans = _numbers(roi).reshape(2, -1).T if crops else [(0.0, 1.0)] * len(axes)
    taps, places, outside = {}, {}, np.zeros((), bool)
    for axis, scale, span in zip(axes, _scales(node, x, axes, scales, sizes), spans, strict=True):
        if scale == 1 and tuple(span) == (0, 1):
            continue
        at = places[axis] = _coordinates(node, shape[axis], result[axis], scale, *span)
        taps[axis] = _taps(node, at, shape[axis], scale)
        if crops:
            beyond = (at < 0) | (at > shape[axis] - 1)
            outside = outside | beyond.reshape(-1, *[1] * (len(shape) - axis - 1))
    if may_be_native and (whole := _native(b, node, x, places, taps)):
        x = whole
    elif attribute(node, "mode") == "nearest":
        x = _nearest(b, x, {axis: each.indices[:, 0] for axis, each in taps.items()})
    elif not is_float(x):
        raise Refused(f"it interpolates {dtype_of(x)}, whose rounding ONNX leaves open; resize floats")
    elif taps:
        x = _smoothed_repeats(b, x, taps) or _interpolated(b, x, taps)
    return b("Where", outside, attribute(node, "extrapolation_value"), x) if outside.any() else x


def _native(
    b: Builder, node: ir.Node, x: ir.Value, places: dict[int, Array], taps: dict[int, _Taps]
) -> ir.Value | None:
    mode, shape = attribute(node, "mode"), shape_of(x)
    if mode == "nearest":
        found = {
            axis: Places.nearest(at, taps[axis].indices[:, 0], shape[axis]) for axis, at in places.items()
        }
        return resized(b, "hilt.NearestResize", x, found)
    if mode != "linear" or any(
        each.indices.shape[1] != 2 or not each.weights.any(1).all() for each in taps.values()
    ):
        return None
    return resized(
        b, "hilt.LinearResize", x, {axis: Places.linear(at, shape[axis]) for axis, at in places.items()}
    )


def _numbers(value: ir.Value | None) -> Array:
    array = constant_of(value)
    if array is None:
        raise Refused("its scales or region are missing, or are computed from the model's data")
    return array.astype(np.float64)


def _scales(
    node: ir.Node, x: ir.Value, axes: list[int], scales: ir.Value | None, sizes: ir.Value | None
) -> list[float]:
    if sizes is None or 0 in shape_of(sizes):
        return [float(scale) for scale in _numbers(scales)]
    ratios = [size / shape_of(x)[axis] for axis, size in zip(axes, integers_of(sizes), strict=True)]
    common = {"not_larger": min(ratios), "not_smaller": max(ratios)}
    return [common.get(attribute(node, "keep_aspect_ratio_policy"), ratio) for ratio in ratios]


def _coordinates(node: ir.Node, size: int, count: int, scale: float, start: float, end: float) -> Array:
    """Where in the input each output position lies."""
    # Which neighbour wins a tie depends on rounding, and the frameworks round to float32.
    at: Array = np.arange(count, dtype=np.float32 if attribute(node, "mode") == "nearest" else np.float64)
    mode, length = attribute(node, "coordinate_transformation_mode"), scale * size
    start, end = float(start), float(end)
    if mode == "asymmetric":
        return at / scale
    if mode in ("align_corners", "pytorch_half_pixel") and count == 1:
        return at
    if mode in ("align_corners", "tf_crop_and_resize") and not math.isclose(length, count, rel_tol=1e-6):
        raise Refused(
            f"its scale gives a length of {length:g}, whose end the ONNX standard and ONNX Runtime place "
            "differently; give it sizes instead"
        )
    if mode == "align_corners":
        return at * (size - 1) / (count - 1)
    if mode == "tf_crop_and_resize":
        if count == 1:
            return at + (start + end) * (size - 1) / 2
        return start * (size - 1) + at * (end - start) * (size - 1) / (count - 1)
    if mode not in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"):
        raise Refused(f"ONNX has no coordinate_transformation_mode '{mode}'")
    offset = size / 2 * (1 - count / length) if mode == "half_pixel_symmetric" else 0
    return offset + (at + 0.5) / scale - 0.5


def _taps(node: ir.Node, at: Array, size: int, scale: float) -> _Taps:
    mode, rounding = attribute(node, "mode"), attribute(node, "nearest_mode")
    if mode not in ("nearest", "linear", "cubic") or rounding not in _ROUNDINGS:
        raise Refused(f"ONNX has no mode '{mode}' with the nearest_mode '{rounding}'")
    if mode == "nearest":
        indices = _ROUNDINGS[rounding](at[:, None]).astype(np.int64)
        return _Taps(size, indices.clip(0, size - 1), np.ones(indices.shape))
    squeeze = min(scale, 1) if attribute(node, "antialias") else 1
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    indices = np.floor(at[:, None]).astype(np.int64) + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - at[:, None]) * squeeze
    if mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        a = attribute(node, "cubic_coeff_a")
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = np.select([d <= 1, d < 2], [near, far])
    if attribute(node, "exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    totals = weights.sum(1, keepdims=True)
    return _Taps(size, indices.clip(0, size - 1), weights / np.where(totals == 0, 1, totals))


def _nearest(b: Builder, x: ir.Value, indices: dict[int, Array]) -> ir.Value:
    """Works channels-last where it can, so that its transposes cancel those of the layers around it."""
    order = list(range(rank_of(x)))
    if len(order) > 2 and indices and min(indices) > 1:
        order = [0, *order[2:], 1]
    x = b.transpose(x, order)
    for axis in sorted(indices, reverse=True):
        x = _picked(b, x, order.index(axis), indices[axis])
    return b.transpose(x, inverse(order))


def _picked(b: Builder, x: ir.Value, axis: int, indices: Array) -> ir.Value:
    shape = shape_of(x)
    size, factor = shape[axis], int(np.median(np.bincount(indices)))
    if factor > 1:
        # Repeats with ragged ends are still a few slices of the plain repeats.
        firsts = np.searchsorted(indices, indices)
        among_repeats = indices * factor + (np.arange(len(indices)) - firsts).clip(0, factor - 1)
        if is_few_slices(among_repeats.tolist()):
            rows = b.reshape(x, (math.prod(shape[: axis + 1]), 1, -1))
            x = b.reshape(b("Tile", rows, [1, factor, 1]), (*shape[:axis], -1, *shape[axis + 1 :]))
            return take(b, x, axis, among_repeats.tolist())
    if is_float(x) and not is_few_slices(indices.tolist()):
        return _along(b, x, axis, _Taps(size, indices[:, None], np.ones((len(indices), 1))), wide=False)
    return take(b, x, axis, indices.tolist())


def _smoothing(taps: _Taps) -> tuple[Array, Array] | None:
    """The repeats of the input, and the kernel to slide over them, that give `taps`, if any do."""
    factor, rest = divmod(len(taps.indices), taps.size)
    if rest or factor > _LARGEST_SMOOTHED_FACTOR:
        return None
    box = np.full(factor, 1 / factor)
    centred = box if factor % 2 else np.convolve(box, [0.5, 0.5])
    for kernel, before in ((centred, len(centred) // 2), (box, 0)):
        repeats = np.pad(np.arange(taps.size).repeat(factor), (before, len(kernel) - 1 - before), "edge")
        windows = np.lib.stride_tricks.sliding_window_view(repeats, len(kernel))
        if taps.reads_like(_Taps(taps.size, windows, kernel)):
            return repeats, kernel
    return None


def _smoothed_repeats(b: Builder, x: ir.Value, taps: dict[int, _Taps]) -> ir.Value | None:
    forms = {axis: form for axis, each in taps.items() if (form := _smoothing(each))}
    if rank_of(x) not in (3, 4) or min(taps) < 2 or len(forms) < len(taps):
        return None
    lines = [forms[axis][1] if axis in forms else np.ones(1) for axis in range(2, rank_of(x))]
    kernel, channels = reduce(np.multiply.outer, lines), shape_of(x)[1]
    weight = np.broadcast_to(kernel, (channels, 1, *kernel.shape)).astype(dtype_of(x))
    return b("Conv", _nearest(b, x, {axis: form[0] for axis, form in forms.items()}), weight, group=channels)


def _interpolated(b: Builder, x: ir.Value, taps: dict[int, _Taps]) -> ir.Value:
    for axis in sorted(taps, reverse=True):
        x = _along(b, x, axis, taps[axis], wide=axis != min(taps))
    return x


def _along(b: Builder, x: ir.Value, axis: int, taps: _Taps, *, wide: bool) -> ir.Value:
    last_op, count = b.wide if wide else b, len(taps.indices)
    if taps.size * count > _LARGEST_MATRIX:
        weights = taps.weights.reshape(*taps.weights.shape, *[1] * (rank_of(x) - axis - 1))
        terms = b.wide("Mul", b("Gather", x, taps.indices, axis=axis), weights.astype(dtype_of(x)))
        return last_op("ReduceSum", terms, [axis + 1], keepdims=0)
    matrix = np.zeros((taps.size, count))
    np.add.at(matrix, (taps.indices, np.arange(count)[:, None]), taps.weights)
    order = [*(other for other in range(rank_of(x)) if other != axis), axis]
    return b.transpose(last_op("MatMul", b.transpose(x, order), matrix.astype(dtype_of(x))), inverse(order))


RULES: dict[str, Rule] = {"Resize": partial(_resize, False)}
NATIVE_RULES: dict[str, Rule] = {"Resize": partial(_resize, True)}
