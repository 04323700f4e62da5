"""Reading and writing at indices that tensors give, of any integer type."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from hilt.passes.graph.helpers import constant_of, inverse, rank_of, shape_of

from .builder import Builder, Operand, Unmapped, Value, maps, onnx_type_of, typed
from .ops_elementwise import where

_INT64, _BOOL = ir.DataType.INT64, ir.DataType.BOOL
_Indices = Sequence[Value | None]
_REDUCTIONS = {
    "add": "add", "sum": "add", "mean": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min",
}  # fmt: skip


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (_BOOL, ir.DataType.UINT8)


def _transposed(g: Builder, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else g.op("Transpose", x, perm=list(order))


class _Selection:
    """What x[indices] picks, as rows of `x` with the indexed axes in front."""

    def __init__(self, g: Builder, x: Value, indices: _Indices) -> None:
        self._g, shape = g, shape_of(x)
        given = {axis: index for axis, index in enumerate(self._without_masks(indices)) if index is not None}
        others = [axis for axis in range(len(shape)) if axis not in given]
        self.order = [*given, *others]
        self.picked = np.broadcast_shapes(*map(shape_of, given.values()))
        self.rest = [shape[axis] for axis in others]
        self.rows = [math.prod(shape[axis] for axis in given), *self.rest]
        # The picked axes take the place of the indexed ones if those are neighbours, and else come first.
        first = min(given) if max(given) - min(given) < len(given) else 0
        count = len(self.picked)
        self.result_order = [
            *range(count, count + first),
            *range(count),
            *range(count + first, count + len(others)),
        ]
        self.offsets = g.constant(0, _INT64)
        for number, (axis, index) in enumerate(given.items()):
            index, size = g.cast(index, _INT64), g.ints(shape[axis])
            if number:  # A negative index counts from the end, of the whole too if it is the first.
                index = g.op("Where", g.op("Less", index, g.ints(0)), g.op("Add", index, size), index)
                index = g.op("Add", g.op("Mul", self.offsets, size), index)
            self.offsets = index

    def _without_masks(self, indices: _Indices) -> list[Value | None]:
        found: list[Value | None] = []
        for index in indices:
            if not _is_mask(index):
                found.append(index)
            elif (mask := constant_of(index)) is not None and mask.ndim:
                found += [self._g.constant(each, _INT64) for each in mask.nonzero()]
            else:
                raise Unmapped
        return found


@maps("index.Tensor", "_unsafe_index.Tensor")
def index(g: Builder, x: Value, indices: _Indices) -> Value:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and not _is_mask(given[0][1]):
        return g.op("Gather", x, given[0][1], axis=given[0][0])
    picks = _Selection(g, x, indices)
    rows = g.reshape(_transposed(g, x, picks.order), picks.rows)
    return _transposed(g, g.op("Gather", rows, picks.offsets, axis=0), picks.result_order)


@maps("index_put", "_unsafe_index_put")
def index_put(g: Builder, x: Value, indices: _Indices, values: Value, accumulate: bool) -> Value:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        return _put_by_mask(g, x, *given[0], values, accumulate)
    picks = _Selection(g, x, indices)
    in_front = [*picks.picked, *picks.rest]
    updates = _broadcast(g, values, [in_front[axis] for axis in picks.result_order])
    updates = _transposed(g, updates, inverse(picks.result_order))
    count = math.prod(picks.picked)
    if not count:
        return g.op("Identity", x)
    rows = g.op(
        "ScatterND",
        g.reshape(_transposed(g, x, picks.order), picks.rows),
        g.reshape(picks.offsets, [count, 1]),
        g.reshape(updates, [count, *picks.rest]),
        reduction=_sum(g) if accumulate else "none",
    )
    return _transposed(g, g.reshape(rows, [g.shape[axis] for axis in picks.order]), inverse(picks.order))


def _sum(g: Builder) -> str:
    if g.dtype == _BOOL:
        raise Unmapped
    return "add"


def _broadcast(g: Builder, values: Value, shape: Sequence[int]) -> Value:
    """PyTorch drops the leading axes of 1 that do not fit."""
    own = shape_of(values)[max(0, rank_of(values) - len(shape)) :]
    return g.expand(g.reshape(g.cast(values), own), shape)


def _put_by_mask(g: Builder, x: Value, axis: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """The n-th place that the mask picks gets the n-th of the values, unless one stands for all."""
    before, after = g.shape[:axis], g.shape[axis + rank_of(mask) :]
    size, own = math.prod(shape_of(mask)), (1,) * len(g.shape) + shape_of(values)
    count, flat = own[-len(after) - 1], g.reshape(g.cast(mask, _BOOL), [size])
    if not count:
        return g.op("Identity", x)
    updates = _broadcast(g, values, [*before, count, *after])
    if count > 1:
        updates = g.op("Gather", updates, _places(g, flat, count), axis=axis)
    rows = g.reshape(x, [*before, size, *after])
    if accumulate and _sum(g):
        updates = g.op("Add", rows, updates)
    rows.dtype = updates.dtype = g.dtype
    chosen = g.reshape(flat, [size, *[1] * len(after)])
    chosen.dtype = _BOOL
    return g.reshape(where(g, chosen, updates, rows), g.shape)


def _places(g: Builder, flat_mask: Value, count: int) -> Value:
    """How many it has picked before each of its places."""
    earlier = g.op("CumSum", g.op("Cast", flat_mask, to=int(_INT64)), g.ints(0), exclusive=1)
    return g.op("Min", earlier, g.ints(count - 1))


@maps("masked_scatter")
def masked_scatter(g: Builder, x: Value, mask: Value, source: Value) -> Value:
    if not (count := math.prod(shape_of(source))):
        return g.op("Expand", x, g.ints(g.shape))
    places = _places(g, g.reshape(g.expand(mask, g.shape), [math.prod(g.shape)]), count)
    updates = g.reshape(g.op("Gather", g.reshape(source, [count]), places), g.shape)
    updates.dtype = g.dtype
    return where(g, mask, updates, x)


def _along(g: Builder, x: Value, axis: int, indices: Value) -> _Indices:
    if not rank_of(x):
        raise Unmapped
    vector = g.reshape(indices, [math.prod(shape_of(indices))])
    vector.dtype, vector.shape = onnx_type_of(indices), ir.Shape([math.prod(shape_of(indices))])
    return [*[None] * (axis % rank_of(x)), vector]


@maps("index_copy")
def index_copy(g: Builder, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return index_put(g, x, _along(g, x, axis, indices), source, False)


@maps("index_add")
def index_add(g: Builder, x: Value, axis: int, indices: Value, source: Value, alpha: float) -> Value:
    scaled = g.scale(source, alpha)
    scaled.dtype, scaled.shape = g.dtype, source.shape
    return index_put(g, x, _along(g, x, axis, indices), scaled, True)


@maps("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(g: Builder, x: Value, axis: int, indices: Value, fill: Operand) -> Value:
    value = g.cast(fill)
    value.dtype, value.shape = g.dtype, ir.Shape([])
    return index_put(g, x, _along(g, x, axis, indices), value, False)


@maps("take")
def take(g: Builder, x: Value, indices: Value) -> Value:
    return g.op("Gather", g.reshape(x, [math.prod(shape_of(x))]), indices)


def _with_an_axis(g: Builder, *values: Value) -> list[Value]:
    """A scalar counts as a vector of one."""
    found = [g.reshape(each, shape_of(each) or [1]) for each in values]
    for new, old in zip(found, values, strict=True):
        new.type, new.shape = old.type, ir.Shape(shape_of(old) or [1])
    return found


@maps("gather")
def gather(g: Builder, x: Value, axis: int, indices: Value, *_: object) -> Value:
    x, indices = _with_an_axis(g, x, indices)
    if rank_of(x) != rank_of(indices):
        raise Unmapped
    picked = g.op("GatherElements", x, indices, axis=axis)
    return picked if g.shape else g.reshape(picked, [])


def _scatter(g: Builder, x: Value, axis: int, indices: Value, source: Operand, reduction: str) -> Value:
    x, indices = _with_an_axis(g, x, indices)
    if rank_of(x) != rank_of(indices) or (reduction != "none" and g.dtype == _BOOL):
        raise Unmapped
    if isinstance(source, Value):
        (source,) = _with_an_axis(g, source)
        updates = g.cast(source)
        for each, size in enumerate(shape_of(indices)):
            updates = updates if size == shape_of(source)[each] else g.slice(updates, each, 0, size)
    else:
        updates = g.expand(g.cast(source), shape_of(indices))
    result = g.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
    return result if g.shape else g.reshape(result, [])


maps("scatter.src", "scatter.value")(partial(_scatter, reduction="none"))
maps("scatter_add")(partial(_scatter, reduction="add"))
maps("scatter.reduce", "scatter.value_reduce")(
    lambda g, x, axis, at, source, how: _scatter(g, x, axis, at, source, _REDUCTIONS[how])
)


@maps("scatter_reduce.two")
def scatter_reduce(
    g: Builder, x: Value, axis: int, indices: Value, source: Value, how: str, include_self: bool
) -> Value:
    def scattered(start: Value, values: Operand, reduction: str) -> Value:
        return typed(
            _scatter(g, typed(start, g.examples[0]), axis, indices, values, reduction), g.examples[0]
        )

    if not include_self:  # Any of the values is as good a start for an extreme as an infinity.
        x = scattered(x, {"sum": 0, "mean": 0, "prod": 1}.get(how, source), "none")
    total = scattered(x, source, _REDUCTIONS[how])
    if how != "mean":
        return total
    if not g.dtype.is_floating_point():
        raise Unmapped
    counts = scattered(g.constant(np.full(g.shape, include_self)), 1, "add")
    return g.op("Div", total, g.op("Max", counts, g.constant(1)))
