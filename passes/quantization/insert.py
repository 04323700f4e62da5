"""Write the chosen grids into the graph as QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..base.storage import INT8, INT16, Grid
from ..graph.builder import Builder
from ..graph.helpers import attribute, constant_of, is_constant, is_float, op_name, operands
from ..graph.primitives import DIVISIONS, SELECTING, WEIGHTED
from ..graph.provenance import source_of
from ..graph.rewrite import remove_unused
from .annotate import Annotation, reads_quantized
from .grids import LARGEST_BIAS, grid_of_constant, weight_scales
from .model_scales import given_grids
from .moments import Moments
from .rounding import round_weights

_Grids = dict[ir.Value, Grid]


def insert_quantizers(
    model: ir.Model,
    annotation: Annotation,
    grids: _Grids,
    moments: Mapping[ir.Node, Moments],
    wide_layers: Collection[str],
) -> None:
    """`grids` gains the values that are added."""
    # Found first, since what a node reads depends on who else reads it.
    reads = {
        node: {
            x for x in operands(node) if not is_constant(x) and reads_quantized(node, x, annotation.tabulated)
        }
        for node in model.graph
    }
    rounded: dict[ir.Value, ir.Value] = {}
    for node, values in reads.items():
        for index, value in enumerate(node.inputs):
            if value is not None and value in values:
                if value not in rounded:
                    rounded[value] = _round(node, value, grids[value])
                    grids[rounded[value]] = grids[value]
                node.replace_input_with(index, rounded[value])
        if node not in annotation.tabulated and op_name(node) not in (
            "Clip",
            "QuantizeLinear",
            "DequantizeLinear",
        ):
            is_wide = source_of(node)[0] in wide_layers
            _quantize_constants(Builder(node), node, grids, annotation.around_jumps, is_wide=is_wide)
            if op_name(node) in WEIGHTED:
                _quantize_layer(Builder(node), node, grids, moments.get(node))
    remove_unused(model)


def _parameters(grid: Grid) -> tuple[Array, Array]:
    return np.array(grid.scale, np.float32), np.array(grid.zero_point, grid.dtype)


def _round(first_reader: ir.Node, value: ir.Value, grid: Grid) -> ir.Value:
    b = Builder(first_reader)
    b.source = source_of(value.producer() or first_reader)
    parameters = list(map(b.constant, _parameters(grid)))
    return b("DequantizeLinear", b("QuantizeLinear", value, *parameters), *parameters)


def _quantize_constants(
    b: Builder, node: ir.Node, grids: _Grids, around_jumps: set[ir.Value], *, is_wide: bool
) -> None:
    """A constant is as wide as its layer, or as the tensor that it meets. Weights and biases are left."""
    meets_16_bits = any(grids[value].dtype == INT16 for value in operands(node) if value in grids)
    # A remainder has the divisor's error times the quotient.
    dtype = INT16 if is_wide or meets_16_bits or op_name(node) in DIVISIONS else INT8
    is_layer = op_name(node) in WEIGHTED
    for index, value in enumerate(node.inputs[:1] if is_layer else node.inputs):
        if value is not None and is_float(value) and (array := constant_of(value)) is not None:
            shared = grids.get(node.outputs[0]) if op_name(node) in SELECTING else None
            own = grid_of_constant(array, dtype, is_near_jump=value in around_jumps)
            grid = shared or (given_grids(node, array) or [own])[0]
            quantized = b("DequantizeLinear", grid.quantize(np.nan_to_num(array)), *_parameters(grid))
            node.replace_input_with(index, quantized)
            grids[quantized] = grid


def _quantize_layer(b: Builder, node: ir.Node, grids: _Grids, moments: Moments | None) -> None:
    x, weight_value, bias_value = operands(node)
    weight, bias = constant_of(weight_value), np.asarray(constant_of(bias_value))
    if weight is None:
        if (grid := grids[weight_value]).dtype != INT8:  # TOSA's convolutions take 8 bits
            grid = Grid(INT8, float(np.float32(grid.scale * 32767 / 127)), 0)
            narrowed = b("QuantizeLinear", weight_value, *_parameters(grid))
            node.replace_input_with(1, b("DequantizeLinear", narrowed, *_parameters(grid)))
        scales = np.full(bias.shape, grid.scale, np.float32)
    else:
        axis = attribute(node, "kernel_layout", "O").index("O")
        given = _given_grid(node, weight, axis, bias, grids[x])
        scales, zero_point = given or (weight_scales(weight, axis, bias, grids[x].scale), 0)
        if moments:
            rounded = round_weights(weight, scales, moments)
            steps, scales, bias = rounded.steps, rounded.scales, bias + rounded.shift
        else:
            steps = np.rint(np.moveaxis(np.moveaxis(weight, axis, -1) / scales, -1, axis)) + zero_point
        node.replace_input_with(1, _per_channel(b, steps.astype(np.int8), scales, zero_point, axis))
    bias_scales = scales * np.float32(grids[x].scale)
    steps = np.clip(np.rint(bias.astype(np.float64) / bias_scales), -LARGEST_BIAS, LARGEST_BIAS)
    node.replace_input_with(2, _per_channel(b, steps.astype(np.int32), bias_scales, 0, 0))


def _given_grid(node: ir.Node, weight: Array, axis: int, bias: Array, data: Grid) -> tuple[Array, int] | None:
    """The model's own scale per channel and the one zero point that TOSA allows, if it has such."""
    given = given_grids(node, weight, axis) or []
    if {(grid.dtype, grid.zero_point) for grid in given} == {(INT8, given[0].zero_point if given else 0)}:
        scales = np.broadcast_to(np.array([grid.scale for grid in given], np.float32), bias.shape)
        if (np.abs(bias) <= LARGEST_BIAS * data.scale * scales).all():
            return scales.copy(), given[0].zero_point
    return None


def _per_channel(b: Builder, stored: Array, scales: Array, zero_point: int, axis: int) -> ir.Value:
    return b("DequantizeLinear", stored, scales, np.full(scales.shape, zero_point, stored.dtype), axis=axis)
