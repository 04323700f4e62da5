"""Ops that move or pick values, and those that compute shapes."""

import math
from collections.abc import Sequence

import numpy as np
from ethosu.vela.tflite.MirrorPadMode import MirrorPadMode

from hilt.passes.base.errors import Refused
from hilt.passes.graph.helpers import dtype_of, rank_of, shape_of
from hilt.passes.graph.limits import check_shape

from .table import Call, Value, maps


@maps("SHAPE")
def _shape(b: Call, x: Value) -> Value:
    return b.constant(shape_of(x), b.dtype)


@maps("RANK")
def _rank(b: Call, x: Value) -> Value:
    return b.constant(rank_of(x), b.dtype)


@maps("RANGE")
def _range(b: Call, *bounds: Value) -> Value:
    return b("Range", *(b.known(bound).reshape(()) for bound in bounds))


@maps("FILL")
def _fill(b: Call, shape: Value, x: Value) -> Value:
    return b("Expand", x, b.ints(shape))


@maps("BROADCAST_TO")
def _broadcast_to(b: Call, x: Value, shape: Value) -> Value:
    return b("Expand", x, b.ints(shape))


@maps("ZEROS_LIKE")
def _zeros_like(b: Call, x: Value) -> Value:
    return b.constant(np.zeros(shape_of(x), dtype_of(x)))


@maps("RESHAPE")
def _reshape(b: Call, x: Value, shape: Value | None = None) -> Value:
    if shape is not None and rank_of(shape) == 1:
        sizes = b.ints(shape)
    else:
        sizes = list(b.options["NewShape"] or ())
        sizes = [] if sizes == [0] else sizes  # how old converters wrote a scalar
    return b.reshape(x, np.broadcast_to(False, shape_of(x)).reshape(sizes).shape)


@maps("SQUEEZE")
def _squeeze(b: Call, x: Value) -> Value:
    axes = {axis % rank_of(x) for axis in b.options["SqueezeDims"] or ()} or range(rank_of(x))
    return b.reshape(x, [size for axis, size in enumerate(shape_of(x)) if size != 1 or axis not in axes])


@maps("EXPAND_DIMS")
def _expand_dims(b: Call, x: Value, axis: Value) -> Value:
    return b("Unsqueeze", x, b.ints(axis))


@maps("TRANSPOSE")
def _transpose(b: Call, x: Value, order: Value) -> Value:
    return b.transpose(x, [axis % rank_of(x) for axis in b.ints(order)])


@maps("TILE")
def _tile(b: Call, x: Value, repeats: Value) -> Value:
    return b("Tile", x, b.ints(repeats))


@maps("CONCATENATION")
def _concatenation(b: Call, *parts: Value) -> Value:
    filled = [part for part in parts if 0 not in shape_of(part)] or parts
    return b.activate(b.concat(filled, b.options["Axis"]))


@maps("PACK")
def _pack(b: Call, *parts: Value) -> Value:
    axis = b.options["Axis"]
    return b.concat([b("Unsqueeze", part, [axis]) for part in parts], axis)


def _pieces(b: Call, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    stops = np.cumsum(sizes).tolist()
    return [b.slice(x, axis, stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


@maps("UNPACK")
def _unpack(b: Call, x: Value) -> list[Value]:
    axis = b.options["Axis"]
    if shape_of(x)[axis] != len(b.results):
        raise Refused(f"it has {len(b.results)} outputs for an axis of {shape_of(x)[axis]:,}")
    return [b("Squeeze", piece, [axis]) for piece in _pieces(b, x, axis, [1] * shape_of(x)[axis])]


@maps("SPLIT")
def _split(b: Call, axis: Value, x: Value) -> list[Value]:
    count = b.options["NumSplits"]
    return _pieces(b, x, b.axis(axis, x), [shape_of(x)[b.axis(axis, x)] // count] * count)


@maps("SPLIT_V")
def _split_v(b: Call, x: Value, sizes: Value, axis: Value) -> list[Value]:
    rest = shape_of(x)[b.axis(axis, x)] - sum(size for size in b.ints(sizes) if size >= 0)
    return _pieces(b, x, b.axis(axis, x), [rest if size < 0 else size for size in b.ints(sizes)])


def _index(b: Call, x: Value, slices: Sequence[slice]) -> Value:
    """`x[*slices]`"""
    cuts = [
        # To ONNX a stop of -1 is the last place, not the one before the first.
        (kept.start, kept.stop if kept.stop >= 0 else -size - 1, axis, kept.step) if kept else (0, 0, axis, 1)
        for axis, (size, cut) in enumerate(zip(shape_of(x), slices, strict=False))
        if (kept := range(size)[cut]) != range(size)
    ]
    return b("Slice", x, *map(list, zip(*cuts, strict=True))) if cuts else x


@maps("SLICE")
def _slice(b: Call, x: Value, begin: Value, size: Value) -> Value:
    pairs = zip(b.ints(begin), b.ints(size), strict=True)
    return _index(b, x, [slice(start, None if count < 0 else start + count) for start, count in pairs])


@maps("STRIDED_SLICE")
def _strided_slice(b: Call, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    entries = list(zip(b.ints(begin), b.ints(end), b.ints(strides), strict=True))

    def masked(name: str, place: int) -> bool:
        return bool(b.options[f"{name}Mask"] >> place & 1)

    indexed = sum(not masked("Ellipsis", n) and not masked("NewAxis", n) for n in range(len(entries)))
    index: list[slice | int | None] = []
    for place, (start, stop, step) in enumerate(entries):
        if masked("Ellipsis", place):
            index += [slice(None)] * (rank_of(x) - indexed)
        elif masked("NewAxis", place):
            index.append(None)
        elif masked("ShrinkAxis", place):
            index.append(0 if masked("Begin", place) else start)
        else:
            stop += start if b.options["Offset"] else 0
            index.append(
                slice(None if masked("Begin", place) else start, None if masked("End", place) else stop, step)
            )
    shape = np.broadcast_to(False, shape_of(x))[tuple(index)].shape
    slices = [slice(n, n + 1 or None) if isinstance(n, int) else n for n in index if n is not None]
    y = _index(b, x, slices)
    return b.reshape(y, shape) if math.prod(shape) else b.constant(np.zeros(shape, dtype_of(x)))


@maps("REVERSE_V2")
def _reverse(b: Call, x: Value, axes: Value) -> Value:
    chosen = {axis % rank_of(x) for axis in b.ints(axes)}
    return _index(b, x, [slice(None, None, -1 if axis in chosen else 1) for axis in range(rank_of(x))])


@maps("PAD", "PADV2")
def _pad(b: Call, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    pads = b.ints(paddings)
    return b("Pad", x, pads[::2] + pads[1::2], *([b.reshape(fill, ())] if fill else []))


@maps("MIRROR_PAD")
def _mirror_pad(b: Call, x: Value, paddings: Value) -> Value:
    pads = b.ints(paddings)
    if b.options["Mode"] == MirrorPadMode.REFLECT:
        return b("Pad", x, pads[::2] + pads[1::2], mode="reflect")
    for axis, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        others = [slice(None)] * axis
        head = [_index(b, x, [*others, slice(before - 1, None, -1)])] if before else []
        tail = [_index(b, x, [*others, slice(None, -after - 1, -1)])] if after else []
        x = b.concat([*head, x, *tail], axis)
    return x


def _indices(b: Call, indices: Value) -> Value:
    return indices if dtype_of(indices) == np.int32 else b.cast(indices, np.int64)


@maps("GATHER")
def _gather(b: Call, x: Value, indices: Value) -> Value:
    axis, batch_axes = b.options["Axis"] % rank_of(x), b.options["BatchDims"]
    batch_axes += rank_of(indices) if batch_axes < 0 else 0
    if not batch_axes:
        return b("Gather", x, _indices(b, indices), axis=axis)
    if axis != batch_axes:
        raise Refused("it has batch dimensions, and gathers along another axis than the one after them")
    return b("GatherND", x, b("Unsqueeze", b.cast(indices, np.int64), [-1]), batch_dims=batch_axes)


@maps("GATHER_ND")
def _gather_nd(b: Call, x: Value, indices: Value) -> Value:
    return b("GatherND", x, b.cast(indices, np.int64))


@maps("EMBEDDING_LOOKUP")
def _embedding_lookup(b: Call, indices: Value, table: Value) -> Value:
    return b("Gather", table, indices, axis=0)


@maps("ONE_HOT")
def _one_hot(b: Call, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    """Not ONNX's OneHot, which counts a negative index from the end."""
    axis = b.options["Axis"] % (rank_of(indices) + 1)
    check_shape([*shape_of(indices), *b.ints(depth)])
    classes = np.arange(b.ints(depth)[0], dtype=dtype_of(indices)).reshape(
        -1, *[1] * (rank_of(indices) - axis)
    )
    return b("Where", b("Equal", b("Unsqueeze", indices, [axis]), classes), on, off)


@maps("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _depth_and_space(b: Call, x: Value) -> Value:
    op = "DepthToSpace" if b.op == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return b.channels_last(b(op, b.channels_first(x), blocksize=b.options["BlockSize"]))


@maps("SPACE_TO_BATCH_ND")
def _space_to_batch(b: Call, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks, pads = b.ints(block_shape), b.ints(paddings)
    x = b("Pad", x, [0, *pads[::2], 0, 0, *pads[1::2], 0])
    batch, *sizes, channels = shape_of(x)
    counts = [size // block for size, block in zip(sizes, blocks, strict=True)]
    x = b.reshape(x, [batch, *(n for pair in zip(counts, blocks, strict=True) for n in pair), channels])
    last = rank_of(x) - 1
    x = b.transpose(x, [*range(2, last, 2), 0, *range(1, last, 2), last])
    return b.reshape(x, [batch * math.prod(blocks), *counts, channels])


@maps("BATCH_TO_SPACE_ND")
def _batch_to_space(b: Call, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks, cuts = b.ints(block_shape), b.ints(crops)
    batch, *counts, channels = shape_of(x)
    batch, rank = batch // math.prod(blocks), len(blocks)
    x = b.reshape(x, [*blocks, batch, *counts, channels])
    x = b.transpose(x, [rank, *(n for axis in range(rank) for n in (rank + 1 + axis, axis)), 2 * rank + 1])
    x = b.reshape(x, [batch, *(count * block for count, block in zip(counts, blocks, strict=True)), channels])
    kept = [slice(start, -end or None) for start, end in zip(cuts[::2], cuts[1::2], strict=True)]
    return _index(b, x, [slice(None), *kept])
