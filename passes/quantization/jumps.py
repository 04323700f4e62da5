"""The tensors around an op that jumps at whole numbers, such as Floor or a cast to integers.

On a grid that fits only its range, 3 may become 2.99, and then 2. So if such a tensor holds nothing but whole
numbers, it gets a grid that holds them exactly.
"""

import onnx_ir as ir

from ..graph.helpers import is_float, op_name, operands, scalar_of
from ..graph.primitives import COMPARISONS, ELEMENTWISE, MOVEMENT, REDUCTIONS, ROUNDING

_CARRIERS = ELEMENTWISE | MOVEMENT | REDUCTIONS


def _jumps(node: ir.Node) -> bool:
    """Zero is exact on any grid."""
    op, inputs = op_name(node), operands(node)
    if op in COMPARISONS:
        return is_float(inputs[0]) and 0 not in map(scalar_of, inputs)
    result = node.outputs[0].dtype
    return op in ROUNDING or (
        op == "Cast" and is_float(inputs[0]) and result is not None and result.is_integer()
    )


def around_jumps(graph: ir.Graph) -> set[ir.Value]:
    """What such ops read, and what rounding gives, as far as the next layer either way."""
    before: set[ir.Value] = set()
    for node in reversed(graph):
        if _jumps(node) or (op_name(node) in _CARRIERS and node.outputs[0] in before):
            before.update(filter(is_float, operands(node)))
    after: set[ir.Value] = set()
    for node in graph:
        if op_name(node) in ROUNDING or (op_name(node) in _CARRIERS and not after.isdisjoint(operands(node))):
            after.update(filter(is_float, node.outputs))
    return before | after
