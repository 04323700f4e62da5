"""Write the chosen grids into the graph as QuantizeLinear and DequantizeLinear nodes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..builder import Builder
from ..graph import attribute, constant_of, is_float, op_name, operands
from ..primitives import SELECTING, WEIGHTED
from ..program import Array
from ..provenance import source_of
from ..tosa.tensor import INT8, INT16, Grid
from .annotate import Annotation, reads_quantized
from .grids import grid_of_constant, weight_scales


def insert_quantizers(model: ir.Model, annotation: Annotation, grids: dict[ir.Value, Grid]) -> None:
    dequantized: dict[ir.Value, ir.Value] = {}
    readers = [
        (
            node,
            [
                i
                for i, x in enumerate(node.inputs)
                if x in grids and x and reads_quantized(node, x, annotation.tabulated)
            ],
        )
        for node in model.graph
    ]
    for node, indices in readers:
        b = Builder(node)
        if node not in annotation.tabulated and op_name(node) != "Clip":
            _quantize_constants(b, node, grids)
        for index in indices:
            value = node.inputs[index]
            assert value is not None
            if value not in dequantized:
                b.source = source_of(value.producer() or node)
                dequantized[value] = _dequantize(
                    b, b("QuantizeLinear", value, *_parameters(grids[value])), grids[value]
                )
            node.replace_input_with(index, dequantized[value])
    RemoveUnusedNodesPass()(model)


def _parameters(grid: Grid) -> tuple[Array, Array]:
    return np.array(grid.scale, np.float32), np.array(grid.zero_point, grid.dtype)


def _dequantize(b: Builder, stored: ir.Value | Array, grid: Grid) -> ir.Value:
    return b("DequantizeLinear", stored, *_parameters(grid))


def _quantize_constants(b: Builder, node: ir.Node, grids: dict[ir.Value, Grid]) -> None:
    if op_name(node) in WEIGHTED:
        _quantize_weights(b, node, grids)
    widths = {grids[value].dtype for value in operands(node) if value in grids}
    for index, value in enumerate(node.inputs):
        if value is not None and is_float(value) and (array := constant_of(value)) is not None:
            shared = grids.get(node.outputs[0]) if op_name(node) in SELECTING else None
            grid = shared or grid_of_constant(array, INT16 if INT16 in widths else INT8)
            node.replace_input_with(index, _dequantize(b, grid.quantize(np.nan_to_num(array)), grid))


def _quantize_weights(b: Builder, node: ir.Node, grids: dict[ir.Value, Grid]) -> None:
    x, weight_value, bias_value = operands(node)
    weight, bias = constant_of(weight_value), constant_of(bias_value)
    if bias is None:
        return
    input_scale = (grids.get(x) or grid_of_constant(np.asarray(constant_of(x)), INT8)).scale
    if weight is None:
        scales = np.full(bias.shape, grids[weight_value].scale, np.float32)
    else:
        axis = attribute(node, "kernel_layout", "O").index("O")
        scales = weight_scales(weight, axis, bias, input_scale)
        steps = np.moveaxis(np.moveaxis(weight, axis, -1) / scales, -1, axis)
        node.replace_input_with(1, _per_channel(b, np.rint(steps).astype(np.int8), scales, axis))
    bias_scales = scales * np.float32(input_scale)
    steps = np.clip(np.rint(bias.astype(np.float64) / bias_scales), -(2**30), 2**30)
    node.replace_input_with(2, _per_channel(b, steps.astype(np.int32), bias_scales, 0))


def _per_channel(b: Builder, stored: Array, scales: Array, axis: int) -> ir.Value:
    return b("DequantizeLinear", stored, scales, np.zeros(scales.shape, stored.dtype), axis=axis)
