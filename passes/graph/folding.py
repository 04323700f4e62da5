"""Folding one node, within the time and memory that a pass has for that."""

import math

import onnx_ir as ir

from ..base.program import Array
from .constant_outputs import constant_outputs
from .helpers import is_constant, is_static, op_name, operands, shape_of
from .limits import TooLarge

MAX_FOLDED_BYTES = 4 * 2**30
"""Of the constants that one pass computes, all of which it holds until its end."""

# ONNX's evaluator takes about a millisecond for each, so a larger Resize is folded once it is decomposed.
_MOST_RESIZED_VALUES = 1024

_FOLDED = "folded_bytes"


def start_folding(graph: ir.Graph) -> None:
    graph.meta[_FOLDED] = 0


def folded_outputs(node: ir.Node) -> list[Array] | None:
    """The outputs of an inferred node, if they are constant and this is the time to compute them."""
    op = op_name(node)
    computes = op not in ("Constant", "DequantizeLinear", "Identity") and all(
        map(is_constant, operands(node))
    )
    if computes and node.graph is not None and all(map(is_static, node.outputs)):
        if op == "Resize" and math.prod(shape_of(node.outputs[0])) > _MOST_RESIZED_VALUES:
            return None
        size = sum(math.prod(shape_of(v)) * v.dtype.numpy().itemsize for v in node.outputs if v.dtype)
        node.graph.meta[_FOLDED] = node.graph.meta.get(_FOLDED, 0) + size
        if node.graph.meta[_FOLDED] > MAX_FOLDED_BYTES:
            raise TooLarge("with it, the constants that the model computes are over the limit of 4 GiB")
    return constant_outputs(node)
