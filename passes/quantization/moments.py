"""The mean and covariance of what a layer's weights are multiplied with."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import onnx_ir as ir
from threadpoolctl import ThreadpoolController

from ..base.cache.encoding import digest
from ..base.program import Array
from ..graph.helpers import attribute, constant_of, op_name, operands, shape_of
from .model_scales import has_given_grids
from .predicates import LARGEST_QUANTIZED, is_enormous

_BLOCK = 64
"""Covariances are kept within blocks of at most this many inputs, so that they grow as the weights do."""

_WINDOWS_A_SAMPLE = 48
_TOO_FEW_FOR_THREADS = 512
_DAMPING = 0.01
_WAITING_BYTES = 1 << 17


class Moments:
    """Of the windows of one or more layers that share their weights, by group, block and input."""

    def __init__(self, groups: int, inputs: int) -> None:
        blocks = -(-inputs // _BLOCK)
        self.shape = groups, blocks, -(-inputs // blocks)
        self.count = 0
        # In float64, since a small variance is taken from beside a large mean.
        self._sums = np.zeros(self.shape)
        self._products = np.zeros((*self.shape, self.shape[-1]))
        self._waiting: list[Array] = []
        self._random = np.random.default_rng(0)

    def add(self, layer: ir.Node, x: Array) -> None:
        self._waiting.append(windows := _windows(layer, x, self._random))
        if len(self._waiting) * windows.nbytes > _WAITING_BYTES:
            self._accumulate()

    def _in_blocks(self, rows: Array) -> Array:
        """From [group, row, input] to [group, block, row, input], with zeros to fill the last block."""
        groups, blocks, size = self.shape
        if missing := blocks * size - rows.shape[2]:
            rows = np.pad(rows, [(0, 0), (0, 0), (0, missing)])
        return rows.reshape(groups, -1, blocks, size).swapaxes(1, 2).astype(np.float64, order="C")

    def estimates(self) -> tuple[Array, Array]:
        """The mean and the covariance, each shrunk by as much as so few windows leave in doubt."""
        self._accumulate()
        count, size = max(self.count, 1), self.shape[-1]
        mean = self._sums / count
        covariance = self._products / count - mean[..., :, None] * mean[..., None, :]
        variance = np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 0)
        power = np.square(mean).sum(axis=(1, 2), keepdims=True)
        noise = variance.sum(axis=(1, 2), keepdims=True) / (count - 1) if count > 1 else power
        trusted = mean * np.maximum(1 - noise / np.maximum(power, 1e-300), 0)
        covariance *= count / (count + size)
        # An input that was constant may yet vary.
        floor = _DAMPING * variance.mean(axis=-1, keepdims=True) + 1e-6 * power / size + 1e-30
        covariance[..., range(size), range(size)] = variance + floor
        return trusted, covariance

    def _accumulate(self) -> None:
        if self._waiting:
            windows, self._waiting = np.concatenate(self._waiting, axis=1), []
            if not np.abs(windows).max() <= LARGEST_QUANTIZED:
                windows[is_enormous(windows)] = 0
            rows = self._in_blocks(windows)
            self.count += rows.shape[2]
            self._sums += np.ones(rows.shape[2]) @ rows  # several times as fast as `sum` for few inputs
            self._products += rows.swapaxes(2, 3) @ rows


def one_blas_thread(moments: Iterable[Moments]) -> AbstractContextManager[object]:
    """Blocks are too small to gain from more, and idle ones spin on the cores of other pytest workers."""
    if sum(math.prod(each.shape) for each in moments) < _TOO_FEW_FOR_THREADS:
        return nullcontext()
    limited: AbstractContextManager[object] = _libraries().limit(limits=1, user_api="blas")
    return limited


_libraries = cache(ThreadpoolController)


def tunable_layers(graph: ir.Graph) -> dict[ir.Node, ir.Node]:
    """Those whose weights hilt rounds, each with the first that has equal ones, as a loop's steps do."""
    layers: dict[ir.Node, ir.Node] = {}
    firsts: dict[object, ir.Node] = {}
    for node in graph:
        if op_name(node) in ("hilt.Conv", "hilt.Linear") and not has_given_grids(node):
            weight, bias = map(constant_of, node.inputs[1:])
            if weight is not None and bias is not None and not is_enormous(weight).any():
                layers[node] = firsts.setdefault((attribute(node, "group", 1), digest(weight)), node)
    return layers


def moments_for(graph: ir.Graph) -> dict[ir.Node, Moments]:
    """Empty ones. Layers with equal weights share theirs, and so are still stored once."""
    found: dict[ir.Node, Moments] = {}
    for node, first in tunable_layers(graph).items():
        inputs = math.prod(shape_of(operands(node)[1])[1:])
        found[node] = found.get(first) or Moments(attribute(node, "group", 1), inputs)
    return found


def _windows(layer: ir.Node, x: Array, random: np.random.Generator) -> Array:
    """Some of them, as [group, window, input]. Data and kernel have their channels last."""
    *places, _ = shape_of(layer.outputs[0])
    count = math.prod(places)
    chosen = random.integers(count, size=_WINDOWS_A_SAMPLE) if count > _WINDOWS_A_SAMPLE else np.arange(count)
    if op_name(layer) == "hilt.Linear":
        return np.asarray(x.reshape(1, count, -1)[:, chosen])
    kernel, groups = shape_of(operands(layer)[1])[1:-1], attribute(layer, "group")
    batch, *starts = np.unravel_index(chosen, places)
    flat, is_inside = batch[:, None], np.ones((), bool)
    geometry = (attribute(layer, name)[: len(kernel)] for name in ("strides", "dilations", "pads"))
    taps = np.indices(kernel).reshape(len(kernel), -1)
    for start, tap, side, stride, dilation, pad in zip(starts, taps, x.shape[1:-1], *geometry, strict=True):
        place = start[:, None] * stride + (tap * dilation - pad)
        flat, is_inside = flat * side + place, is_inside & (place >= 0) & (place < side)
    windows = x.reshape(-1, x.shape[-1]).take(flat, axis=0, mode="clip")
    windows[~is_inside] = 0
    by_group = np.moveaxis(windows.reshape(*windows.shape[:2], groups, -1), 2, 0)
    return np.asarray(by_group.reshape(groups, len(chosen), -1))
