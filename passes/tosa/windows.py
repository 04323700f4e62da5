"""Convolutions, pools and matrix products, up to their accumulators. They serve floats and integers."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ..graph import attribute, shape_of
from ..layout import permutation, spelt_for
from .ops import Ops
from .tensor import FP32, INT8, INT16, INT32, INT48, DType, Tensor, constant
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


def _fitted(t: Ops, node: ir.Node, x: Tensor, kernel: Sequence[int]) -> tuple[Tensor, list[int], list[int]]:
    """The input, pads and result size of a window op. TOSA wants no input or padding left over."""
    strides, dilations = _per_axis(node, "strides"), _per_axis(node, "dilations")
    windows = [1, *shape_of(node.outputs[0])[1:-1]][-len(kernel) :]
    given = attribute(node, "pads")
    befores = [0, *given[: len(given) // 2]][-len(kernel) :]
    sizes, pads = list(x.shape), []
    for index, before in enumerate(befores):
        reach = (windows[index] - 1) * strides[index] + (kernel[index] - 1) * dilations[index] + 1 - before
        sizes[index + 1] = max(min(sizes[index + 1], reach), 1)
        pads += [before + min(reach - 1, 0), max(reach - sizes[index + 1], 0)]
    return t.slice(x, [0] * x.rank, sizes), pads, windows


def convolve(
    t: Ops,
    op: str,
    inputs: tuple[Tensor, Tensor, Tensor],
    shape: Sequence[int],
    geometry: Sequence[Sequence[int]] = ((0, 0, 0, 0), (1, 1), (1, 1)),
) -> Tensor:
    """`inputs` are data, weights and bias; `geometry` is the pads, strides and dilations."""
    x, weight, _ = inputs
    dtype = accumulator_type(x)
    attributes = [*map(list, geometry), False, FP32 if dtype.kind == "f" else dtype]
    return t.emit(op, [*inputs, zero_point(x), zero_point(weight)], shape, dtype, attributes)


def conv(t: Ops, node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The result has two or three spatial axes, even where the node has one."""
    weight = t.transpose(
        weight, permutation(attribute(node, "kernel_layout"), spelt_for("OHWI", weight.rank))
    )
    x, weight = _as_2d(t, x), _as_2d(t, weight)
    filters, *kernel, _ = weight.shape
    x, pads, windows = _fitted(t, node, x, kernel)
    op = f"CONV{len(kernel)}D"
    if attribute(node, "group") > 1:
        op, channels = "DEPTHWISE_CONV2D", x.shape[-1]
        weight = t.reshape(t.transpose(weight, [1, 2, 3, 0]), (*kernel, channels, filters // channels))
    geometry = [pads, _per_axis(node, "strides"), _per_axis(node, "dilations")]
    return convolve(t, op, (x, weight, bias), (x.shape[0], *windows, filters), geometry)


def linear(t: Ops, node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 1x1 convolution over the rows, which the result keeps as its first axis."""
    rows, (filters, depth) = math.prod(x.shape[:-1]), weight.shape
    x, weight = t.reshape(x, (rows, 1, 1, depth)), t.reshape(weight, (filters, 1, 1, depth))
    return convolve(t, "CONV2D", (x, weight, bias), (rows, 1, 1, filters))


def matmul(t: Ops, x: Tensor, y: Tensor) -> Tensor:
    shape = (*x.shape[:2], y.shape[2])
    return t.emit("MATMUL", [x, y, zero_point(x), zero_point(y)], shape, accumulator_type(x))


def pool(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    kernel = _per_axis(node, "kernel_shape")
    x, pads, windows = _fitted(t, node, _as_2d(t, x), kernel)
    shape, geometry = (x.shape[0], *windows, x.shape[-1]), [kernel, _per_axis(node, "strides"), pads]
    if node.op_type == "MaxPool":
        result = t.move("MAX_POOL2D", [x], shape, *geometry, PROPAGATE_NAN)
    else:
        sums = FP32 if x.dtype.kind == "f" else INT32
        result = t.move("AVG_POOL2D", [x, zero_point(x), zero_point(x)], shape, *geometry, sums)
    return t.reshape(result, shape_of(node.outputs[0]))


def window_sums(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    """The sum over each of a pool's windows."""
    kernel = _per_axis(node, "kernel_shape")
    x, pads, windows = _fitted(t, node, _as_2d(t, x), kernel)
    return box_sums(t, x, kernel, windows, [pads, _per_axis(node, "strides"), [1, 1]])


def box_sums(
    t: Ops, x: Tensor, kernel: Sequence[int], windows: Sequence[int], geometry: Sequence[Sequence[int]]
) -> Tensor:
    channels = x.shape[-1]
    ones = t.reshape(constant([1] * (math.prod(kernel) * channels), INT8), (*kernel, channels, 1))
    bias = constant([0] * channels, accumulator_type(x))
    return convolve(t, "DEPTHWISE_CONV2D", (x, ones, bias), (x.shape[0], *windows, channels), geometry)
