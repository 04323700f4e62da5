"""Ops that only move data, and those that make constants."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch

from hilt.passes.graph.helpers import rank_of, shape_of

from .builder import Builder, Operand, Unmapped, Value, maps
from .tensors import to_numpy


@maps("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten.using_ints", "unflatten.int")
@maps("squeeze", "squeeze.dim", "squeeze.dims", "unsqueeze", "ravel")
def reshape(g: Builder, x: Value, *_: object) -> Value:
    return g.reshape(x, g.shape)


@maps("expand", "expand_as", "broadcast_to")
def expand(g: Builder, x: Value, *_: object) -> Value:
    return g.expand(x, g.shape)


@maps("permute")
def permute(g: Builder, x: Value, order: Sequence[int]) -> Value:
    return g.op("Transpose", x, perm=[axis % len(order) for axis in order]) if len(order) > 1 else x


@maps("transpose.int", "swapaxes", "swapdims")
def transpose(g: Builder, x: Value, first: int, second: int) -> Value:
    return g.swap_axes(x, rank_of(x), first, second) if rank_of(x) > 1 else x


maps("t", "numpy_T")(lambda g, x: permute(g, x, range(rank_of(x))[::-1]))
maps("mT")(lambda g, x: transpose(g, x, -1, -2))


@maps("movedim.int")
def move_axis(g: Builder, x: Value, source: int, destination: int) -> Value:
    order = list(range(max(1, rank_of(x))))
    order.insert(destination % len(order), order.pop(source))
    return permute(g, x, order)


@maps("repeat", "tile")
def repeat(g: Builder, x: Value, counts: Sequence[int]) -> Value:
    rank = len(g.shape)
    x = g.reshape(x, [*[1] * (rank - rank_of(x)), *shape_of(x)])
    return g.op("Tile", x, g.ints([*[1] * (rank - len(counts)), *counts]))


@maps("cat", "concat", "concatenate")
def concatenate(g: Builder, tensors: Sequence[Value], axis: int) -> Value:
    # An empty vector may be joined to anything.
    parts = [g.cast(tensor) for tensor in tensors if 0 not in shape_of(tensor)]
    return g.op("Concat", *parts, axis=axis) if parts else g.constant(np.zeros(g.shape))


@maps("stack")
def stack(g: Builder, tensors: Sequence[Value], axis: int) -> Value:
    shape = list(g.shape)
    shape[axis] = 1
    return g.op("Concat", *(g.reshape(g.cast(tensor), shape) for tensor in tensors), axis=axis)


@maps("split.Tensor", "split.sizes", "split_with_sizes", "chunk", "tensor_split.sections")
@maps("unsafe_chunk", "unsafe_split.Tensor", "unsafe_split_with_sizes")
def split(g: Builder, x: Value, _: object, axis: int) -> list[Value]:
    edges = accumulate((example.shape[axis] for example in g.examples), initial=0)
    return [g.slice(x, axis, start, stop) for start, stop in pairwise(edges)]


@maps("unbind.int")
def unbind(g: Builder, x: Value, axis: int) -> list[Value]:
    return [select(g, x, axis, index) for index in range(shape_of(x)[axis])]


@maps("select.int")
def select(g: Builder, x: Value, axis: int, index: int) -> Value:
    index %= shape_of(x)[axis]
    return g.reshape(g.slice(x, axis, index, index + 1), g.shape)


@maps("slice.Tensor")
def slice_axis(g: Builder, x: Value, axis: int, start: int | None, stop: int | None, step: int) -> Value:
    if g.shape == shape_of(x):
        return x
    return g.slice(x, axis, *slice(start, stop, step).indices(shape_of(x)[axis]))


@maps("narrow")
def narrow(g: Builder, x: Value, axis: int, start: int, length: int) -> Value:
    start += shape_of(x)[axis] if start < 0 else 0
    return g.slice(x, axis, start, start + length)


@maps("flip")
def flip(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    shape = shape_of(x)
    for axis in axes if shape else ():
        x = g.slice(x, axis, -1, -shape[axis] - 1, -1)
    return x


@maps("index_select")
def index_select(g: Builder, x: Value, axis: int, indices: Value) -> Value:
    if not rank_of(x):
        raise Unmapped
    return g.op("Gather", x, g.reshape(indices, [g.shape[axis]]), axis=axis)


@maps("pad")
def pad(g: Builder, x: Value, amounts: Sequence[int], mode: str, fill: float | None) -> Value:
    """`amounts` holds pairs, from the last axis backwards."""
    if mode in ("reflect", "circular") and min(amounts) < 0:
        raise Unmapped
    shape = shape_of(x)
    padded = [*amounts, *[0] * (2 * len(shape) - len(amounts))]
    before, after = padded[-2::-2], padded[::-2]
    if max(padded, default=0) > 0:
        mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
        pads = g.ints([max(0, amount) for amount in before + after])
        x = g.op("Pad", x, pads, g.constant(fill) if fill else None, mode=mode)
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        if first < 0 or last < 0:
            x = g.slice(x, axis, max(0, -first), max(0, -first) + g.shape[axis])
    return x


maps("constant_pad_nd")(lambda g, x, amounts, fill: pad(g, x, amounts, "constant", fill))


def _images(g: Builder, x: Value, op: str, **attributes: object) -> Value:
    images = g.reshape(x, [int(np.prod(shape_of(x)[:-3])), *shape_of(x)[-3:]])
    result = g.op(op, images, **attributes)
    return result if rank_of(x) == 4 else g.reshape(result, g.shape)


maps("pixel_shuffle")(lambda g, x, factor: _images(g, x, "DepthToSpace", blocksize=factor, mode="CRD"))


@maps("pixel_unshuffle")
def pixel_unshuffle(g: Builder, x: Value, factor: int) -> Value:
    """SpaceToDepth orders the channels otherwise."""
    blocks = g.reshape(x, [int(np.prod(shape_of(x)[:-2])), g.shape[-2], factor, g.shape[-1], factor])
    return g.reshape(g.op("Transpose", blocks, perm=[0, 2, 4, 1, 3]), g.shape)


@maps("copy")
def copy(g: Builder, _: Value, source: Operand, *__: object) -> Value:
    value = g.cast(source)
    if isinstance(source, Value) and rank_of(source) > len(g.shape):
        value = g.reshape(value, shape_of(source)[rank_of(source) - len(g.shape) :])
    # Never `source` itself, which lies in other memory.
    return g.op("Expand", value, g.ints(g.shape))


@maps("slice_scatter")
def slice_scatter(
    g: Builder, x: Value, update: Value, axis: int, start: int | None, stop: int | None, step: int
) -> Value:
    size = g.shape[axis]
    start, stop, _ = slice(start, stop, step).indices(size)
    if step != 1 or stop <= start:
        raise Unmapped
    before = [g.slice(x, axis, 0, start)] if start else []
    after = [g.slice(x, axis, stop, size)] if stop < size else []
    return g.op("Concat", *before, g.cast(update), *after, axis=axis)


@maps("select_scatter")
def select_scatter(g: Builder, x: Value, update: Value, axis: int, index: int) -> Value:
    shape = list(g.shape)
    index, shape[axis] = index % shape[axis], 1
    update = g.reshape(g.cast(update), shape)
    update.dtype = g.dtype
    return slice_scatter(g, x, update, axis, index, index + 1, 1)


def _filled(g: Builder, fill: Operand) -> Value:
    return g.expand(g.cast(fill), g.shape)


maps("zeros", "zeros_like", "new_zeros", "zero")(lambda g, *_: _filled(g, 0))
# What these leave in memory is undefined, and must not end up in the graph.
maps(
    "empty.memory_format", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"
)(lambda g, *_: _filled(g, 0))
maps("ones", "ones_like", "new_ones")(lambda g, *_: _filled(g, 1))
maps("full", "full_like", "fill.Scalar", "fill.Tensor")(lambda g, _, fill, *__: _filled(g, fill))
maps("new_full")(lambda g, _, shape, fill, *__: _filled(g, fill))
maps("scalar_tensor")(lambda g, fill, *_: _filled(g, fill))
maps("triu")(lambda g, x, diagonal: g.op("Trilu", x, g.ints(diagonal), upper=1))
maps("tril")(lambda g, x, diagonal: g.op("Trilu", x, g.ints(diagonal), upper=0))


def _range(g: Builder, *bounds: float) -> Value:
    """PyTorch has its own way with fractional bounds for integers."""
    return g.constant(to_numpy(torch.arange(*bounds, dtype=g.examples[0].dtype)))


maps("arange")(lambda g, stop, *_: _range(g, stop))
maps("arange.start")(lambda g, start, stop, *_: _range(g, start, stop))
maps("arange.start_step")(lambda g, start, stop, step, *_: _range(g, start, stop, step))
