"""Move transposes down through layout-neutral ops until they meet and cancel.

    op(Transpose(x), y)      ->  Transpose(op(x, inverse Transpose(y)))
    Transpose(Transpose(x))  ->  one Transpose, or none

A chain of layers thus keeps one transpose at each end. One that only moves axes of size 1 becomes a reshape.
"""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from ..graph.builder import Builder, Operand
from ..graph.helpers import (
    attribute,
    axis_of,
    integers_of,
    inverse,
    is_constant,
    op_name,
    operands,
    produced_by,
    rank_of,
    scalar_of,
    shape_of,
)
from ..graph.primitives import ALONG_AN_AXIS, ELEMENTWISE, REDUCTIONS
from ..graph.rewrite import Rule, rewrite
from .fold_constants import share_repeated_work

_Permutation = Sequence[int]
_Mover = Callable[[Builder, ir.Node, _Permutation], ir.Value]
"""Builds a node's op on inputs as they were before the permutation."""


def sink_transposes(model: ir.Model) -> None:
    rules: dict[str, Rule] = {op: partial(_sink, mover) for op, mover in _MOVERS.items()}
    rules |= dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _sink_quantizer)
    rewrite(model, {**rules, "Transpose": _merge}, revisit=False)
    rewrite(model, {"Transpose": _as_reshape, "Reshape": _merge_reshapes})
    share_repeated_work(model)


def _transposed(b: Builder, x: ir.Value, permutation: _Permutation) -> ir.Value:
    if earlier := produced_by(x, "Transpose"):
        first = attribute(earlier, "perm")
        return b.transpose(operands(earlier)[0], [first[axis] for axis in permutation])
    return b.transpose(x, permutation)


def _merge(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    return _transposed(b, x, attribute(node, "perm")) if produced_by(x, "Transpose") else None


def _as_reshape(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    moved = [axis for axis in attribute(node, "perm") if shape_of(x)[axis] != 1]
    return b.reshape(x, shape_of(node.outputs[0])) if moved == sorted(moved) else None


def _merge_reshapes(b: Builder, node: ir.Node, x: ir.Value, shape: ir.Value) -> ir.Value | None:
    earlier = produced_by(x, "Reshape")
    return b.reshape(operands(earlier)[0], shape_of(node.outputs[0])) if earlier else None


def _sink(mover: _Mover, b: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value | None:
    result = node.outputs[0]
    for value in operands(node):
        transpose = produced_by(value, "Transpose")
        # Past a broadcast the transpose would have more to move than it has now.
        if transpose and (op_name(node) not in ELEMENTWISE or shape_of(value) == shape_of(result)):
            permutation = attribute(transpose, "perm")
            return b.transpose(mover(b, node, permutation), permutation)
    return None


def _before(b: Builder, x: ir.Value, permutation: _Permutation) -> ir.Value:
    if rank_of(x) == 0 and is_constant(x):
        return x
    return _transposed(b, b.with_rank(x, len(permutation)), inverse(permutation))


def _elementwise(b: Builder, node: ir.Node, permutation: _Permutation) -> ir.Value:
    inputs = [value and _before(b, value, permutation) for value in node.inputs]
    return b(op_name(node), *inputs, **node.attributes)


def _along_an_axis(b: Builder, node: ir.Node, permutation: _Permutation) -> ir.Value:
    inputs = [_before(b, value, permutation) for value in operands(node)]
    return b(op_name(node), *inputs, **{**node.attributes, "axis": permutation[axis_of(node)]})


def _reduction(b: Builder, node: ir.Node, permutation: _Permutation) -> ir.Value:
    x, axes = operands(node)
    return b(
        op_name(node), _before(b, x, permutation), sorted(permutation[axis] for axis in integers_of(axes))
    )


def _per_axis(b: Builder, node: ir.Node, permutation: _Permutation) -> ir.Value:
    """Pad and Tile: their second input lists numbers by axis, once or twice over."""
    x, listed, *rest = operands(node)
    numbers, rank = integers_of(listed), len(permutation)
    moved = [numbers[start + axis] for start in range(0, len(numbers), rank) for axis in inverse(permutation)]
    return b(op_name(node), _before(b, x, permutation), moved, *rest)


def _slice(b: Builder, node: ir.Node, permutation: _Permutation) -> ir.Value:
    x, starts, ends, axes, steps = operands(node)
    moved: Operand = [permutation[axis] for axis in integers_of(axes)]
    return b("Slice", _before(b, x, permutation), starts, ends, moved, steps)


def _sink_quantizer(b: Builder, node: ir.Node, x: ir.Value, *parameters: ir.Value | None) -> ir.Value | None:
    """A QuantizeLinear or DequantizeLinear with one scale treats every position alike."""
    transpose = produced_by(x, "Transpose")
    if transpose is None or any(scalar_of(value) is None for value in operands(node)[1:]):
        return None
    scalars = [value and b.reshape(value, ()) for value in parameters]
    attributes = {
        name: value for name, value in node.attributes.items() if name not in ("axis", "block_size")
    }
    result = b(op_name(node), operands(transpose)[0], *scalars, **attributes)
    return b.transpose(result, attribute(transpose, "perm"))


_MOVERS: dict[str, _Mover] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(ALONG_AN_AXIS | {"Concat"}, _along_an_axis),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "Pad": _per_axis,
    "Tile": _per_axis,
    "Slice": _slice,
}
