"""Makes ONNX Runtime's integer products exact on every CPU.

On x86 without VNNI it adds pairs of uint8 by int8 products in 16 bits, which saturate. Its uint8 by uint8
kernels do not, and adding 128 to a tensor and to its zero point changes no result.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from hilt.passes.graph.helpers import op_name, optional_input

# By op: the positions of each factor and its zero point, and of the result's zero point.
_PRODUCTS: dict[str, tuple[tuple[tuple[int, int], ...], int | None]] = {
    "ConvInteger": (((0, 2), (1, 3)), None),
    "MatMulInteger": (((0, 2), (1, 3)), None),
    "QLinearConv": (((0, 2), (3, 5)), 7),
    "QLinearMatMul": (((0, 2), (3, 5)), 7),
    "com.microsoft.QGemm": (((0, 2), (3, 5)), 8),
}


def has_integer_products(graph: ir.Graph) -> bool:
    return any(op_name(node) in _PRODUCTS for node in graph)


def make_products_unsigned(model: ir.Model) -> bool:
    """Returns whether it changed anything."""
    changed = False
    for node in list(model.graph):
        factors, result_zero = _PRODUCTS.get(op_name(node), ((), None))
        signed = [pair for pair in factors if _is_signed(node, *pair)]
        # A factor whose type is not declared may be signed too, and no kernel takes int8 by uint8.
        if not signed or not any(_dtypes(node, *factors[0])):
            continue
        changed = True
        for position in (position for pair in signed for position in pair):
            _make_unsigned(node, position)
        if result_zero is not None and _is_signed(node, result_zero):
            _make_unsigned(node, result_zero)
            _restore_sign(model.graph, node)
    if changed:
        model.opset_imports.setdefault("", 13)
        NameFixPass()(model)
    return changed


def _dtypes(node: ir.Node, *positions: int) -> list[ir.DataType | None]:
    return [value.dtype for position in positions if (value := optional_input(node, position))]


def _is_signed(node: ir.Node, *positions: int) -> bool:
    return ir.DataType.INT8 in _dtypes(node, *positions)


def _make_unsigned(node: ir.Node, position: int) -> None:
    value = optional_input(node, position)
    nodes = [_constant(np.uint8(128))] if value is None else _shifted(value, 128, ir.DataType.UINT8)
    node.prepend(nodes)
    node.resize_inputs(max(len(node.inputs), position + 1))
    node.replace_input_with(position, nodes[-1].outputs[0])


def _restore_sign(graph: ir.Graph, node: ir.Node) -> None:
    old = node.outputs[0]
    unsigned = ir.node(node.op_type, node.inputs, dict(node.attributes), domain=node.domain)
    nodes = [unsigned, *_shifted(unsigned.outputs[0], -128, ir.DataType.INT8)]
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, [old], nodes[-1].outputs)


def _shifted(value: ir.Value, amount: int, dtype: ir.DataType) -> list[ir.Node]:
    wide, offset = ir.node("Cast", [value], {"to": ir.DataType.INT32}), _constant(np.int32(amount))
    total = ir.node("Add", [*wide.outputs, *offset.outputs])
    return [wide, offset, total, ir.node("Cast", total.outputs, {"to": dtype})]


def _constant(number: np.generic) -> ir.Node:
    return ir.node("Constant", [], {"value": ir.tensor(np.array(number))})
