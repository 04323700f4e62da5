"""Lowerings to RESIZE, of quantized tensors."""

import onnx_ir as ir
from tosa_tools.tosa_serializer import ResizeMode

from hilt.passes.base.storage import INT8, DType, Grid
from hilt.passes.graph.helpers import attribute, integers_of, operands, shape_of

from .fixed_point import on_grid, rescale, to_grid
from .ops import Ops
from .tensor import Tensor
from .windows import accumulator_type


def nearest(t: Ops, node: ir.Node, x: Tensor, *_: Tensor) -> Tensor:
    return on_grid(_resize(t, node, x, ResizeMode.NEAREST, x.dtype), x.grid)


def linear(t: Ops, node: ir.Node, grid: Grid, x: Tensor, *_: Tensor) -> Tensor:
    """RESIZE blends the stored values, and leaves its weights' denominator to be divided out."""
    sums = _resize(t, node, x, ResizeMode.BILINEAR, accumulator_type(x))
    parts = attribute(node, "row_parts") * attribute(node, "column_parts")
    if x.grid == grid:
        return on_grid(rescale(t, sums, 1 / parts, grid.dtype), grid)
    if x.dtype == INT8 and x.zero_point:
        sums = t.elementwise("SUB", sums, x.zero_point * parts)
    return to_grid(t, sums, x.scale / parts, grid)


def _resize(t: Ops, node: ir.Node, x: Tensor, mode: ResizeMode, dtype: DType) -> Tensor:
    scales, offsets, borders = [], [], []
    for name, size, value in zip(("row", "column"), x.shape[1:3], operands(node)[1:], strict=True):
        parts, places = attribute(node, f"{name}_parts"), integers_of(value)
        scales += [parts, places[1] - places[0] if len(places) > 1 else parts]
        offsets.append(places[0])
        borders.append(places[-1] - (size - 1) * parts)
    return t.emit("RESIZE", [x, scales, offsets, borders], shape_of(node.outputs[0]), dtype, [mode])
