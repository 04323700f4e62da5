"""Sampling an image at computed positions, as spatial transformers and deformable attention do."""

import itertools
import math
from functools import reduce

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, integers_of, is_float, shape_of
from hilt.passes.graph.rewrite import Rule

from .indexing import positions


def _affine_grid(b: Builder, node: ir.Node, theta: ir.Value, size: ir.Value) -> ir.Value:
    batch, _, *sizes = integers_of(size)
    lines = [np.linspace(-1, 1, n) * (1 if attribute(node, "align_corners") else 1 - 1 / n) for n in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)])
    grid = b("MatMul", theta, points.reshape(len(points), -1).astype(dtype_of(theta)))
    return b.reshape(b.transpose(grid, [0, 2, 1]), (batch, *sizes, len(sizes)))


def _in_pixels(b: Builder, node: ir.Node, at: ir.Value, size: int) -> ir.Value:
    """From -1 to 1 across the image, to pixels. Only padding with zeros leaves any outside it."""
    padding, span = attribute(node, "padding_mode"), size - attribute(node, "align_corners")
    if padding == "reflection":
        turns = b.wide("Floor", b.wide("Mul", b.wide("Add", at, 1), 0.25))
        at = b.wide("Sub", 1, b.wide("Abs", b.wide("Sub", b.wide("Sub", at, 1), b.wide("Mul", turns, 4))))
    at = b.wide("Add", b.wide("Mul", at, span / 2), (size - 1) / 2)
    return b.wide("Clip", at, *((-1, size) if padding == "zeros" else (0, size - 1)))


def _neighbours(b: Builder, node: ir.Node, at: ir.Value, size: int) -> list[tuple[ir.Value, ir.Value]]:
    """Along one axis, the index and the weight of each pixel that a position reads."""
    if attribute(node, "mode") == "nearest":
        pairs = [(b.wide("Round", at), b.constant(1, dtype_of(at)))]
    else:
        below = b.wide("Floor", at)
        fraction = b.wide("Sub", at, below)
        pairs = [(below, b.wide("Sub", 1, fraction)), (b.wide("Add", below, 1), fraction)]
    found = []
    for pixel, weight in pairs:
        # Steps on an integer grid are not whole numbers, and a Cast truncates.
        index = b.cast(b.wide("Add", pixel, 1.5), np.int64)
        inside = b("Clip", index, 1, size)
        found.append((b("Sub", inside, 1), b.wide("Where", b("Equal", inside, index), weight, 0)))
    return found


def _grid_sample(b: Builder, node: ir.Node, x: ir.Value, grid: ir.Value) -> ir.Value:
    if attribute(node, "mode") not in ("linear", "nearest") or not is_float(x):
        raise Refused("hilt samples only floats, and only in the modes linear and nearest")
    (batch, channels, *sizes), result = shape_of(x), shape_of(grid)[1:-1]
    rows = b.reshape(b.transpose(b.reshape(x, (batch, channels, -1)), [0, 2, 1]), (-1, channels))
    grid = b.reshape(b.cast(grid, dtype_of(x)), (batch, -1, len(sizes)))
    # The grid lists the last axis first.
    axes = [
        _neighbours(b, node, _in_pixels(b, node, b.slice(grid, 2, column, column + 1), size), size)
        for column, size in enumerate(reversed(sizes))
    ][::-1]
    terms = []
    for corner in itertools.product(*axes):
        offsets = b.constant(positions(batch, 0, 3) * math.prod(sizes))
        for axis, (index, _) in enumerate(corner):
            offsets = b("Add", offsets, b("Mul", index, math.prod(sizes[axis + 1 :])))
        weight = reduce(lambda left, right: b.wide("Mul", left, right), (weight for _, weight in corner))
        pixels = b("Gather", rows, b.reshape(offsets, (batch, -1)))
        terms.append((b.wide if len(axes[0]) > 1 else b)("Mul", pixels, weight))
    return b.reshape(b.transpose(b("Sum", *terms), [0, 2, 1]), (batch, channels, *result))


RULES: dict[str, Rule] = {"AffineGrid": _affine_grid, "GridSample": _grid_sample}
