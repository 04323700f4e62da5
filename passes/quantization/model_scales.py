"""The scales that a model brings with it.

Its activations keep their QuantizeLinear and DequantizeLinear. Its constants become floats, so that the
other passes can treat them as any weights, and their scales wait here for `insert_quantizers`.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..base.program import Array, Quantization
from ..base.storage import INT8, DType, Grid
from ..graph.builder import Builder
from ..graph.helpers import constant_of, dtype_of, is_constant, op_name, operands, optional_input
from ..graph.host import evaluate
from ..graph.primitives import MOVEMENT
from ..graph.provenance import source_of
from ..graph.rewrite import rewrite

_KEY = "given_grids"
_RESHAPING = MOVEMENT | {"Flatten", "Squeeze", "Unsqueeze"}

# By source node: for each quantized constant that it reads, a grid per channel or one for all.
_Given = dict[tuple[str, str], list[list[Grid]]]


def _grid(dtype: DType, scale: float, zero_point: int) -> Grid:
    """TOSA computes on signed numbers: uint8 is int8 with the zero point 128 lower."""
    return Grid(INT8, scale, zero_point - 128) if dtype == np.uint8 else Grid(dtype, scale, zero_point)


def grid_of(node: ir.Node) -> Grid:
    """Of a QuantizeLinear, or of a DequantizeLinear with one scale."""
    _, scale, zero_point = operands(node)
    numbers = [array.item() for value in (scale, zero_point) if (array := constant_of(value)) is not None]
    return _grid(dtype_of(zero_point), *numbers)


def quantization_of(node: ir.Node) -> Quantization:
    """Of a QuantizeLinear, in the type of its output."""
    return Quantization(*(np.asarray(constant_of(x)).item() for x in operands(node)[1:]))


def fold_quantized_constants(model: ir.Model) -> None:
    model.graph.meta[_KEY] = defaultdict(list)
    rewrite(model, {"DequantizeLinear": _fold})


def _fold(
    b: Builder, node: ir.Node, stored: ir.Value, scale: ir.Value, *_: ir.Value | None
) -> ir.Value | None:
    if not all(map(is_constant, operands(node))):
        return None
    arrays = {value: np.asarray(constant_of(value)) for value in operands(node)}
    zero_point = optional_input(node, 2)
    if dtype_of(stored) in (np.int8, np.uint8, np.int16):
        pairs = np.broadcast(arrays[scale], arrays[zero_point] if zero_point else 0)
        grids = [_grid(dtype_of(stored), float(step), int(zero)) for step, zero in pairs]
        for reader in _readers(node.outputs[0]):
            b.graph.meta[_KEY][source_of(reader)].append(grids)
    return b.constant(evaluate(node, arrays)[0], dtype_of(node.outputs[0]))


def _readers(value: ir.Value) -> Iterator[ir.Node]:
    for user in value.consumers():
        yield user
        if op_name(user) in _RESHAPING and len([x for x in operands(user) if not is_constant(x)]) == 1:
            yield from _readers(user.outputs[0])


def has_given_grids(node: ir.Node) -> bool:
    return node.graph is not None and source_of(node) in node.graph.meta.get(_KEY, {})


def given_grids(node: ir.Node, array: Array, axis: int | None = None) -> list[Grid] | None:
    """The model's own grids for a constant of `node`, one or one along `axis`, if they still fit it."""
    given: _Given = node.graph.meta.get(_KEY, {}) if node.graph is not None else {}
    for grids in given.get(source_of(node), []):
        if len(grids) == 1 or (axis is not None and len(grids) == array.shape[axis]):
            parts = [array] if axis is None or len(grids) == 1 else np.moveaxis(array, axis, 0)
            if all(_holds_exactly(grid, part) for grid, part in zip(grids, parts, strict=True)):
                return grids
    return None


def _holds_exactly(grid: Grid, array: Array) -> bool:
    restored = grid.quantization.dequantize(grid.quantize(array))
    return grid.scale > 0 and bool(np.allclose(restored, array, rtol=0, atol=grid.scale / 100))
