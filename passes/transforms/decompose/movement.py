"""Ops that move values without changing them."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import (
    attribute,
    axis_of,
    constant_of,
    dtype_of,
    integers_of,
    is_constant,
    is_static,
    rank_of,
    shape_of,
)
from hilt.passes.graph.rewrite import Rule

# Up to this many slices, a Gather with constant indices is cheaper as slices, which every target has.
_MOST_SLICES = 64


def result_shape(node: ir.Node) -> tuple[int, ...]:
    if not is_static(node.outputs[0]):
        raise Refused("the shape of its output depends on the model's data")
    return shape_of(node.outputs[0])


def take(b: Builder, x: ir.Value, axis: int, indices: Sequence[int]) -> ir.Value:
    """The given positions along `axis`."""
    return b("Gather", x, [int(index) for index in indices], axis=axis)


def is_few_slices(indices: list[int]) -> bool:
    """Whether taking `indices` needs no Gather."""
    return len(_progressions(indices)) <= _MOST_SLICES


def _only_constant(b: Builder, node: ir.Node, *_: ir.Value | None) -> None:
    """For ops that are folded away if their inputs are known."""
    raise Refused("the shape of its output depends on the model's data")


def _as_reshape(b: Builder, node: ir.Node, x: ir.Value, *_: ir.Value | None) -> ir.Value:
    return b.reshape(x, result_shape(node))


def _reshape(b: Builder, node: ir.Node, x: ir.Value, shape: ir.Value) -> ir.Value | None:
    return x if result_shape(node) == shape_of(x) else None


def _transpose(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    permutation = attribute(node, "perm")
    if permutation is None:
        return b.transpose(x, range(rank_of(x))[::-1])
    return x if list(permutation) == sorted(permutation) else None


def _concat(b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value | None:
    parts = [part for part in inputs if 0 not in shape_of(part)]
    return None if len(parts) == len(inputs) > 1 else b.concat(parts, axis_of(node))


def _split(b: Builder, node: ir.Node, x: ir.Value, sizes: ir.Value | None = None) -> list[ir.Value]:
    result_shape(node)  # refuses sizes that depend on the data
    axis = axis_of(node)
    edges = [0, *itertools.accumulate(shape_of(part)[axis] for part in node.outputs)]
    return [b.slice(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def _slice(
    b: Builder,
    node: ir.Node,
    x: ir.Value,
    starts: ir.Value,
    ends: ir.Value,
    axes: ir.Value | None = None,
    steps: ir.Value | None = None,
) -> ir.Value | None:
    """The primitive has all five inputs, with axes and starts that count from the front."""
    given = [integers_of(starts), integers_of(ends)]
    given.append(integers_of(axes) if axes else list(range(len(given[0]))))
    given.append(integers_of(steps) if steps else [1] * len(given[0]))
    rows = []
    for start, _, axis, step in zip(*given, strict=True):
        size, count = shape_of(x)[axis], result_shape(node)[axis]
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        step = step if count > 1 else 1
        end = first + (count - 1) * step + (1 if step > 0 else -1)
        if count != size or step != 1:
            rows.append((first, end if end >= 0 else -size - 1, axis % rank_of(x), step))
    canonical = [list(column) for column in zip(*rows, strict=True)]
    if axes and steps and canonical == given:
        return None
    return b("Slice", x, *canonical) if rows else x


def _pad(
    b: Builder,
    node: ir.Node,
    x: ir.Value,
    pads: ir.Value,
    fill: ir.Value | None = None,
    axes: ir.Value | None = None,
) -> ir.Value | None:
    """The primitive adds, and never crops, with a constant scalar, and lists every axis."""
    amounts = np.zeros((2, rank_of(x)), np.int64)
    amounts[:, integers_of(axes) if axes else slice(None)] = np.reshape(integers_of(pads), (2, -1))
    mode = attribute(node, "mode")
    fill_is_plain = fill is not None and is_constant(fill) and rank_of(fill) == 0
    if (
        mode == "constant"
        and fill_is_plain
        and len(node.inputs) == 3
        and amounts.any()
        and (amounts >= 0).all()
    ):
        return None
    for axis, (before, after) in enumerate(np.maximum(-amounts, 0).T.tolist()):
        if before or after:
            x = b.slice(x, axis, before, shape_of(x)[axis] - after)
    amounts = np.maximum(amounts, 0)
    if not amounts.any():
        return x
    if mode != "constant":
        if 0 in shape_of(x):
            raise Refused("it crops an axis away, and then has no values left to pad it with")
        for axis, widths in enumerate(amounts.T.tolist()):
            x = take(b, x, axis, np.pad(np.arange(shape_of(x)[axis]), widths, mode).tolist())
        return x
    zero = b.constant(0, dtype_of(x))
    if fill is None or is_constant(fill):
        return b("Pad", x, amounts.reshape(-1), b.reshape(fill, ()) if fill else zero)
    inside = np.pad(np.ones(shape_of(x), bool), amounts.T)
    return b("Where", inside, b("Pad", x, amounts.reshape(-1), zero), b.reshape(fill, ()))


def _expand(b: Builder, node: ir.Node, x: ir.Value, shape: ir.Value) -> ir.Value:
    result = result_shape(node)
    x = b.with_rank(x, len(result))
    repeats = [wanted // size for wanted, size in zip(result, shape_of(x), strict=True)]
    return x if shape_of(x) == result else b("Tile", x, repeats)


def _tile(b: Builder, node: ir.Node, x: ir.Value, repeats: ir.Value) -> ir.Value | None:
    return x if result_shape(node) == shape_of(x) else None


def _depth_to_space(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """Works channels-last, so that its transposes cancel those of the layers around it."""
    (batch, depth, height, width), block = shape_of(x), attribute(node, "blocksize")
    channels = depth // block**2
    x = b.transpose(x, [0, 2, 3, 1])
    if attribute(node, "mode") == "CRD":
        x = b.transpose(b.reshape(x, (-1, channels, block**2)), [0, 2, 1])
    x = b.transpose(b.reshape(x, (batch * height, width, block, block * channels)), [0, 2, 1, 3])
    return b.transpose(b.reshape(x, (batch, height * block, width * block, channels)), [0, 3, 1, 2])


def _space_to_depth(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    (batch, depth, height, width), block = result_shape(node), attribute(node, "blocksize")
    x = b.reshape(b.transpose(x, [0, 2, 3, 1]), (batch * height, block, width, depth // block))
    return b.transpose(b.reshape(b.transpose(x, [0, 2, 1, 3]), (batch, height, width, depth)), [0, 3, 1, 2])


def _gather(b: Builder, node: ir.Node, x: ir.Value, indices: ir.Value) -> ir.Value | None:
    array = constant_of(indices)
    if array is None:
        return None
    axis = axis_of(node)
    size = shape_of(x)[axis]
    if array.min() < -size or array.max() >= size:
        raise Refused(f"an index lies outside its axis of {size}")
    runs = _progressions((array.reshape(-1) % size).tolist())
    if len(runs) > _MOST_SLICES:
        return None
    return b.reshape(b.concat([_run(b, x, axis, *run) for run in runs], axis), result_shape(node))


def _progressions(indices: list[int]) -> list[tuple[int, int, int]]:
    """`indices` as runs of (first, step, count)."""
    runs: list[tuple[int, int, int]] = []
    for index in indices:
        first, step, count = runs[-1] if runs else (0, 0, 0)
        if count == 1:
            runs[-1] = (first, index - first, 2)
        elif count and index == first + step * count:
            runs[-1] = (first, step, count + 1)
        else:
            runs.append((index, 1, 1))
    return runs


def _run(b: Builder, x: ir.Value, axis: int, first: int, step: int, count: int) -> ir.Value:
    if step == 0:
        repeats = [count if other == axis else 1 for other in range(rank_of(x))]
        return b("Tile", b.slice(x, axis, first, first + 1), repeats)
    stop = first + step * count
    return b.slice(x, axis, first, stop if stop >= 0 else -shape_of(x)[axis] - 1, step)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), _as_reshape),
    **dict.fromkeys(("ConstantOfShape", "Range"), _only_constant),
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Gather": _gather,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
}
