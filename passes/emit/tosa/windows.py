"""Convolutions, pools and matrix products, up to their accumulators. They serve floats and integers."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.storage import FP32, INT8, INT16, INT32, INT48, DType
from hilt.passes.graph.helpers import attribute, shape_of
from hilt.passes.transforms.convert_layout import permutation, spelt_for

from .ops import Ops
from .sliding import Slide, fitted, repeated_channels, slides_of, unfolded, window_per_row
from .tensor import Tensor, constant
from .writer import PROPAGATE_NAN

_ACCUMULATORS: dict[DType, DType] = {INT8: INT32, INT16: INT48}


def accumulator_type(x: Tensor) -> DType:
    """The type that a convolution or matrix product of `x` returns."""
    return _ACCUMULATORS.get(x.dtype, x.dtype)


def zero_point(x: Tensor) -> Tensor:
    return constant([x.zero_point], x.dtype)


def _as_2d(t: Ops, x: Tensor) -> Tensor:
    """TOSA has no 1-D windows, so the one axis becomes the width."""
    return t.reshape(x, (x.shape[0], 1, *x.shape[1:])) if x.rank == 3 else x


def _per_axis(node: ir.Node, name: str) -> list[int]:
    numbers = list(attribute(node, name))
    return [1, *numbers] if len(numbers) == 1 else numbers


def _geometry(node: ir.Node) -> list[list[int]]:
    """A node's pads, strides and dilations as TOSA lists them."""
    pads = np.reshape(attribute(node, "pads"), (2, -1)).T.reshape(-1).tolist()
    return [
        [0, 0, *pads] if len(pads) == 2 else pads,
        _per_axis(node, "strides"),
        _per_axis(node, "dilations"),
    ]


def _result_shape(node: ir.Node) -> tuple[int, ...]:
    batch, *rest = shape_of(node.outputs[0])
    return (batch, 1, *rest) if len(rest) == 2 else (batch, *rest)


def _slides(shape: Sequence[int], kernel: Sequence[int], geometry: Sequence[Sequence[int]]) -> list[Slide]:
    pads, strides, dilations = geometry
    return slides_of(shape[1:-1], kernel, strides, dilations, pads[::2])


def _filters_first(t: Ops, node: ir.Node, weight: Tensor) -> Tensor:
    order = permutation(attribute(node, "kernel_layout"), spelt_for("OHWI", weight.rank))
    return _as_2d(t, t.transpose(weight, order))


def _accumulate(
    t: Ops, op: str, inputs: tuple[Tensor, Tensor, Tensor], shape: Sequence[int], *geometry: list[int]
) -> Tensor:
    x, weight, _ = inputs
    dtype = accumulator_type(x)
    attributes = [*geometry, False, FP32 if dtype.kind == "f" else dtype]
    return t.emit(op, [*inputs, zero_point(x), zero_point(weight)], shape, dtype, attributes)


def convolve(
    t: Ops,
    op: str,
    inputs: tuple[Tensor, Tensor, Tensor],
    shape: Sequence[int],
    geometry: Sequence[Sequence[int]] = ((0, 0, 0, 0), (1, 1), (1, 1)),
) -> Tensor:
    """`inputs` are data, weights and bias; `geometry` is the pads, strides and dilations.

    The sums are in the order of `shape`, but a form that the target lacks may group its pixels otherwise.
    They are not reshaped here, since a compiler fuses only a RESCALE that follows at once.
    """
    (x, weight, bias), limits = inputs, t.capabilities.windows
    is_depthwise = op == "DEPTHWISE_CONV2D"
    slides = _slides(shape, weight.shape[:2] if is_depthwise else weight.shape[1:-1], geometry)
    if is_depthwise and weight.shape[-1] > 1 and not limits.depth_multiplier:
        x = repeated_channels(t, x, weight.shape[-1])
        weight = t.reshape(weight, (*weight.shape[:2], shape[-1], 1))
    flattens = len(slides) > limits.spatial_axes
    beyond = [i for i, slide in enumerate(slides) if not slide.is_within(limits) or (flattens and i == 0)]
    if beyond and is_depthwise:
        x, slides = window_per_row(t, x, slides)
        weight = t.reshape(weight, (1, slides[1].kernel, *weight.shape[2:]))
    elif beyond:
        x, slides = unfolded(t, x, slides, beyond)
        kept = [index for index in range(len(slides)) if index not in beyond]
        weight = t.transpose(weight, [0, *(index + 1 for index in kept + beyond), weight.rank - 1])
        weight = t.reshape(weight, (shape[-1], *(slide.kernel for slide in slides), x.shape[-1]))
    if flattens:
        op, slides = "CONV2D", slides[1:]
        x, weight = (t.reshape(each, (math.prod(each.shape[:2]), *each.shape[2:])) for each in (x, weight))
    x, pads = fitted(t, x, slides)
    shape = (x.shape[0], *(slide.windows for slide in slides), shape[-1])
    steps = [slide.stride for slide in slides], [slide.dilation for slide in slides]
    return _accumulate(t, op, (x, weight, bias), shape, pads, *steps)


def conv(t: Ops, node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    x, weight = _as_2d(t, x), _filters_first(t, node, weight)
    filters, *kernel, _ = weight.shape
    op = f"CONV{len(kernel)}D"
    if attribute(node, "group") > 1:
        op, channels = "DEPTHWISE_CONV2D", x.shape[-1]
        weight = t.reshape(t.transpose(weight, [1, 2, 3, 0]), (*kernel, channels, filters // channels))
    return convolve(t, op, (x, weight, bias), _result_shape(node), _geometry(node))


def conv_transpose(t: Ops, node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """One that `split_phases` left: dense, and without dilation."""
    x, weight, shape = _as_2d(t, x), _filters_first(t, node, weight), _result_shape(node)
    pads, strides, _ = _geometry(node)
    kernel, out_pad = weight.shape[1:3], []
    for axis, (side, stride, before) in enumerate(zip(kernel, strides, pads[::2], strict=True), start=1):
        out_pad += [-before, shape[axis] + before - (x.shape[axis] - 1) * stride - side]
    return _accumulate(t, "TRANSPOSE_CONV2D", (x, weight, bias), shape, out_pad, strides)


def linear(t: Ops, node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 1x1 convolution over the rows, which the result keeps as its first axis."""
    rows, (filters, depth) = math.prod(x.shape[:-1]), weight.shape
    x, weight = t.reshape(x, (rows, 1, 1, depth)), t.reshape(weight, (filters, 1, 1, depth))
    return convolve(t, "CONV2D", (x, weight, bias), (rows, 1, 1, filters))


def matmul(t: Ops, x: Tensor, y: Tensor) -> Tensor:
    shape = (*x.shape[:2], y.shape[2])
    return t.emit("MATMUL", [x, y, zero_point(x), zero_point(y)], shape, accumulator_type(x))


def pool(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    """An integer average pool has no padding, so only a maximum ever needs a fill."""
    x, is_max = _as_2d(t, x), node.op_type == "MaxPool"
    slides = _slides(_result_shape(node), _per_axis(node, "kernel_shape"), _geometry(node))
    lowest = constant(-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype)
    if not all(slide.is_within(t.capabilities.windows) for slide in slides):
        if not is_max and any(attribute(node, "pads")):
            raise Refused("its padded windows are larger, or further apart, than TOSA allows")
        x, slides = window_per_row(t, x, slides, lowest)
    x, pads = fitted(t, x, slides, lowest)
    shape = (x.shape[0], *(slide.windows for slide in slides), x.shape[-1])
    geometry = [[slide.kernel for slide in slides], [slide.stride for slide in slides], pads]
    if is_max:
        result = t.move("MAX_POOL2D", [x], shape, *geometry, PROPAGATE_NAN)
    else:
        sums = FP32 if x.dtype.kind == "f" else INT32
        result = t.move("AVG_POOL2D", [x, zero_point(x), zero_point(x)], shape, *geometry, sums)
    return t.reshape(result, shape_of(node.outputs[0]))


def window_sums(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    """The sum over each of a pool's windows."""
    kernel = _per_axis(node, "kernel_shape")
    return box_sums(t, _as_2d(t, x), kernel, _result_shape(node)[1:3], _geometry(node))


def box_sums(
    t: Ops, x: Tensor, kernel: Sequence[int], windows: Sequence[int], geometry: Sequence[Sequence[int]]
) -> Tensor:
    channels = x.shape[-1]
    ones = t.reshape(constant([1] * (math.prod(kernel) * channels), INT8), (*kernel, channels, 1))
    bias = constant([0] * channels, accumulator_type(x))
    return convolve(t, "DEPTHWISE_CONV2D", (x, ones, bias), (x.shape[0], *windows, channels), geometry)
