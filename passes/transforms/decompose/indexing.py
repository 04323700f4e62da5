"""Ops that read or write at given indices. All become a Gather along one axis, or a Where."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import (
    attribute,
    axis_of,
    constant_of,
    dtype_of,
    integers_of,
    rank_of,
    shape_of,
)
from hilt.passes.graph.rewrite import Rule

from .movement import result_shape

# TOSA cannot sort, and its SCATTER takes no repeated index, so these compare every pair of positions.
_MOST_PAIRS = 2**24
_COMBINERS = {
    "add": ("Add", "ReduceSum"),
    "mul": ("Mul", "ReduceProd"),
    "max": ("Max", "ReduceMax"),
    "min": ("Min", "ReduceMin"),
}


def positions(size: int, axis: int, rank: int) -> Array:
    """0, 1, ... along `axis` of a tensor whose other axes broadcast."""
    return np.arange(size, dtype=np.int64).reshape([-1 if other == axis else 1 for other in range(rank)])


def _limit_pairs(count: int) -> None:
    if count > _MOST_PAIRS:
        raise Refused(f"it would compare {count:,} pairs of positions; the limit is {_MOST_PAIRS:,}")


def _from_the_front(b: Builder, indices: ir.Value, sizes: Array) -> ir.Value:
    array = constant_of(indices)
    if array is not None and ((array < -sizes) | (array >= sizes)).any():
        raise Refused("an index lies outside its axis")
    indices = b.cast(indices, np.int64)
    return b("Where", b("Greater", 0, indices), b("Add", indices, sizes), indices)


def _element_offsets(b: Builder, node: ir.Node, x: ir.Value, indices: ir.Value) -> ir.Value:
    """Where each index of a GatherElements or ScatterElements points, in the flattened `x`."""
    axis, shape = axis_of(node), shape_of(x)
    coordinates = np.indices(shape_of(indices), np.int64)
    coordinates[axis] = 0
    along = _from_the_front(b, indices, np.array(shape[axis], np.int64))
    starts = np.asarray(np.ravel_multi_index(tuple(coordinates), shape), np.int64)
    return b("Add", b("Mul", along, math.prod(shape[axis + 1 :])), starts)


def _rows_and_offsets(
    b: Builder, x: ir.Value, indices: ir.Value, batch_axes: int = 0
) -> tuple[ir.Value, ir.Value]:
    """`x` as a matrix, and the row that each index tuple of a GatherND or ScatterND points at."""
    shape, depth = shape_of(x), shape_of(indices)[-1]
    batch, sizes = math.prod(shape[:batch_axes]), shape[batch_axes : batch_axes + depth]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(depth)]
    tuples = _from_the_front(b, b.reshape(indices, (batch, -1, depth)), np.array(sizes, np.int64))
    offsets = b("ReduceSum", b("Mul", tuples, strides), [2])
    offsets = b("Add", offsets, positions(batch, 0, 3) * math.prod(sizes))
    return b.reshape(x, (batch * math.prod(sizes), -1)), b.reshape(offsets, (-1,))


def _gather_elements(b: Builder, node: ir.Node, x: ir.Value, indices: ir.Value) -> ir.Value:
    return b("Gather", b.reshape(x, (-1,)), _element_offsets(b, node, x, indices))


def _gather_nd(b: Builder, node: ir.Node, x: ir.Value, indices: ir.Value) -> ir.Value:
    rows, offsets = _rows_and_offsets(b, x, indices, attribute(node, "batch_dims"))
    return b.reshape(b("Gather", rows, offsets), result_shape(node))


def _scattered(b: Builder, node: ir.Node, rows: ir.Value, offsets: ir.Value, updates: ir.Value) -> ir.Value:
    """The matrix `rows`, with one row of `updates` put at each of `offsets`. Of repeats, the last wins."""
    (count, width), (written,) = shape_of(rows), shape_of(offsets)
    updates, reduction = b.reshape(updates, (written, width)), attribute(node, "reduction")
    if reduction == "none":
        sources = _last_writers(b, offsets, count)
        return b.reshape(b("Gather", b.concat([rows, updates], 0), sources), result_shape(node))
    _limit_pairs(count * written * width)
    combine, reduce = _COMBINERS[reduction]
    hits = b("Equal", positions(count, 0, 3), b.reshape(offsets, (1, written, 1)))
    neutral = {"add": 0, "mul": 1}.get(reduction, b.reshape(rows, (count, 1, width)))
    received = b.wide(reduce, b("Where", hits, updates, neutral), [1], keepdims=0)
    return b.reshape(b(combine, rows, received), result_shape(node))


def _last_writers(b: Builder, offsets: ir.Value, count: int) -> ir.Value:
    """For each of `count` rows its own number, or `count` plus that of the last update to it."""
    (written,) = shape_of(offsets)
    if (known := constant_of(offsets)) is not None:
        sources = np.arange(count, dtype=np.int64)
        np.maximum.at(sources, known, count + np.arange(written))
        return b.constant(sources)
    _limit_pairs(count * written)
    own = positions(count, 0, 2)
    candidates = b("Where", b("Equal", own, offsets), count + positions(written, 1, 2), own)
    return b("ReduceMax", candidates, [1], keepdims=0)


def _scatter_elements(
    b: Builder, node: ir.Node, x: ir.Value, indices: ir.Value, updates: ir.Value
) -> ir.Value:
    if 0 in shape_of(indices):
        return x
    offsets = b.reshape(_element_offsets(b, node, x, indices), (-1,))
    return _scattered(b, node, b.reshape(x, (-1, 1)), offsets, updates)


def _scatter_nd(b: Builder, node: ir.Node, x: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.Value:
    return x if 0 in shape_of(indices) else _scattered(b, node, *_rows_and_offsets(b, x, indices), updates)


def _tensor_scatter(
    b: Builder, node: ir.Node, cache: ir.Value, update: ir.Value, starts: ir.Value | None = None
) -> ir.Value:
    axis, rank = axis_of(node), rank_of(cache)
    size, written = shape_of(cache)[axis], shape_of(update)[axis]
    own = positions(size, axis, rank)
    steps = b("Sub", own, b.reshape(starts, (-1, *[1] * (rank - 1)))) if starts else b.constant(own)
    if attribute(node, "mode") == "circular":
        steps = b("Mod", steps, size)
    is_written = b("And", b("GreaterOrEqual", steps, 0), b("Greater", written, steps))
    sources = b("Expand", b("Where", is_written, b("Add", steps, size), own), shape_of(cache))
    return b("GatherElements", b.concat([cache, update], axis), sources, axis=axis)


def _reverse_sequence(b: Builder, node: ir.Node, x: ir.Value, lengths: ir.Value) -> ir.Value:
    time, rank = attribute(node, "time_axis"), rank_of(x)
    own = positions(shape_of(x)[time], time, rank)
    lengths = b.reshape(lengths, [-1 if axis == 1 - time else 1 for axis in range(rank)])
    sources = b("Where", b("Greater", lengths, own), b("Sub", lengths, own + 1), own)
    return b("GatherElements", x, b("Expand", sources, shape_of(x)), axis=time)


def _one_hot(b: Builder, node: ir.Node, indices: ir.Value, depth: ir.Value, values: ir.Value) -> ir.Value:
    (size,), rank = integers_of(depth), rank_of(indices) + 1
    axis, shape = attribute(node, "axis") % rank, shape_of(indices)
    indices = b.reshape(b.cast(indices, np.int64), (*shape[:axis], 1, *shape[axis:]))
    own = positions(size, axis, rank)
    hot = b("Or", b("Equal", indices, own), b("Equal", indices, own - size))
    return b("Where", hot, b.slice(values, 0, 1, 2), b.slice(values, 0, 0, 1))


def _hardmax(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    axis = axis_of(node)
    hot = b("Equal", b("ArgMax", x, axis=axis), positions(shape_of(x)[axis], axis, rank_of(x)))
    return b.cast(hot, dtype_of(x))


def _trilu(b: Builder, node: ir.Node, x: ir.Value, diagonal: ir.Value | None = None) -> ir.Value:
    (k,) = integers_of(diagonal) if diagonal else [0]
    triangle = np.triu if attribute(node, "upper") else np.tril
    return b("Where", triangle(np.ones(shape_of(x)[-2:], bool), k), x, 0)


def _eye_like(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    rows, columns = shape_of(x)
    return b.constant(np.eye(rows, columns, attribute(node, "k")), dtype_of(node.outputs[0]))


def _top_k(b: Builder, node: ir.Node, x: ir.Value, k: ir.Value) -> list[ir.Value]:
    """A value's place in the order is the number of values that beat it; of equal ones, the first does."""
    axis, shape, (wanted,) = axis_of(node), shape_of(x), integers_of(k)
    outer, size, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    _limit_pairs(outer * size * size * inner)
    own, rival = b.reshape(x, (outer, 1, size, inner)), b.reshape(x, (outer, size, 1, inner))
    pair = (rival, own) if attribute(node, "largest") else (own, rival)
    earlier = positions(size, 1, 4) < positions(size, 2, 4)
    beaten = b("Or", b("Greater", *pair), b("And", b("GreaterOrEqual", *pair), earlier))
    places = b("ReduceSum", b.cast(beaten, np.int64), [1])
    # A NaN beats nothing and is beaten by nothing, so places may be shared: take one index, not their sum.
    holders = b("Where", b("Equal", places, positions(wanted, 1, 4)), positions(size, 2, 4), np.array(0))
    indices = b.reshape(b("ReduceMax", holders, [2]), result_shape(node))
    return [b("GatherElements", x, indices, axis=axis), indices]


RULES: dict[str, Rule] = {
    "EyeLike": _eye_like,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Hardmax": _hardmax,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
    "TopK": _top_k,
    "Trilu": _trilu,
}
