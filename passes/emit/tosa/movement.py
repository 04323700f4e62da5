"""Lowerings of the ops that move values. They serve every type, quantized ones included."""

import math
from collections.abc import Callable

import onnx_ir as ir

from hilt.passes.base.storage import BOOL, INT8, INT32
from hilt.passes.graph.helpers import attribute, axis_of, integers_of, operands, shape_of

from .ops import Ops, around
from .tensor import Tensor


def reshape(t: Ops, node: ir.Node, x: Tensor, shape: Tensor) -> Tensor:
    return t.reshape(x, shape_of(node.outputs[0]))


def transpose(t: Ops, node: ir.Node, x: Tensor) -> Tensor:
    return t.transpose(x, attribute(node, "perm"))


def concat(t: Ops, node: ir.Node, *parts: Tensor) -> Tensor:
    return t.concat(parts, axis_of(node))


def pad(t: Ops, node: ir.Node, x: Tensor, pads: Tensor, fill: Tensor) -> Tensor:
    amounts = integers_of(operands(node)[1])
    return t.pad(x, list(zip(amounts[: x.rank], amounts[x.rank :], strict=True)), fill)


def tile(t: Ops, node: ir.Node, x: Tensor, repeats: Tensor) -> Tensor:
    return t.move("TILE", [x, integers_of(operands(node)[1])], shape_of(node.outputs[0]))


def slice_(t: Ops, node: ir.Node, x: Tensor, *_: Tensor) -> Tensor:
    """TOSA's SLICE has no step: cut out the span, reverse it if need be, then thin it out."""
    firsts, _ends, axes, steps = map(integers_of, operands(node)[1:])
    counts = shape_of(node.outputs[0])
    starts, sizes = [0] * x.rank, list(x.shape)
    for first, axis, step in zip(firsts, axes, steps, strict=True):
        span = (counts[axis] - 1) * step
        starts[axis], sizes[axis] = min(first, first + span), abs(span) + 1
    x = t.slice(x, starts, sizes)
    for axis, step in zip(axes, steps, strict=True):
        x = _every_nth(t, x, axis, abs(step))
        if step < 0:
            x = t.reverse(x, axis)
    return x


def _every_nth(t: Ops, x: Tensor, axis: int, step: int) -> Tensor:
    if step == 1:
        return x
    outer, size, inner = around(x.shape, axis)
    count = math.ceil(size / step)
    rows = t.pad(t.reshape(x, (outer, size, inner)), [(0, 0), (0, count * step - size), (0, 0)])
    kept = t.slice_axis(t.reshape(rows, (outer * count, step, inner)), 1, 0, 1)
    return t.reshape(kept, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def gather(t: Ops, node: ir.Node, x: Tensor, indices: Tensor) -> Tensor:
    outer, size, inner = around(x.shape, axis_of(node))
    count = math.prod(indices.shape)
    flat = t.reshape(t.cast(indices, INT32), (1, count))
    # A negative index counts from the end: its sign bit, spread to -1, subtracts -size.
    flat = t.elementwise("SUB", flat, t.elementwise("MUL", t.shift_right(flat, 31), size))
    if outer > 1:
        flat = t.move("TILE", [flat, [outer, 1]], (outer, count))
    rows = t.reshape(t.cast(x, INT8) if x.dtype == BOOL else x, (outer, size, inner))
    picked = t.move("GATHER", [rows, flat], (outer, count, inner))
    return t.reshape(t.cast(picked, x.dtype), shape_of(node.outputs[0]))


LOWERINGS: dict[str, Callable[..., Tensor]] = {
    "Concat": concat,
    "Gather": gather,
    "Identity": lambda t, node, x: x,
    "Pad": pad,
    "Reshape": reshape,
    "Slice": slice_,
    "Tile": tile,
    "Transpose": transpose,
}
