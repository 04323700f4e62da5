"""Fourier transforms, as products with a constant matrix. The last axis holds real and imaginary parts."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, integers_of, inverse, rank_of, shape_of
from hilt.passes.graph.rewrite import Rule

from .movement import result_shape

_MOST_ENTRIES = 2**26


def _basis(given: int, length: int, kept: int, parts: int, *, is_inverse: bool = False) -> Array:
    """From `given` points of so many `parts` to `kept` complex ones, in a transform of `length`."""
    if given * parts * kept * 2 > _MOST_ENTRIES:
        raise Refused(f"a transform of {length:,} points needs a matrix of over {_MOST_ENTRIES:,} values")
    turns = np.outer(np.arange(given), np.arange(kept)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if is_inverse else np.exp(-2j * np.pi * turns)
    waves[length:] = 0
    rows = np.stack([waves, 1j * waves][:parts], 1)
    basis: Array = np.stack([rows.real, rows.imag], -1)
    basis[np.abs(basis) < 1e-12] = 0
    return basis


def _transformed(b: Builder, x: ir.Value, basis: Array) -> ir.Value:
    """Of the last two axes."""
    *outer, points, parts = shape_of(x)
    rows = b.reshape(x, (math.prod(outer), points * parts))
    product = b("MatMul", rows, basis.reshape(points * parts, -1).astype(dtype_of(x)))
    return b.reshape(product, (*outer, *basis.shape[2:]))


def _dft(
    b: Builder, node: ir.Node, x: ir.Value, length: ir.Value | None = None, axis: ir.Value | None = None
) -> ir.Value:
    rank, is_inverse = rank_of(x), bool(attribute(node, "inverse"))
    along = (integers_of(axis)[0] if axis else -2) % rank
    given, parts = shape_of(x)[along], shape_of(x)[-1]
    if is_inverse and attribute(node, "onesided"):
        points = integers_of(length)[0] if length else 2 * (given - 1)
        # Each frequency but the first and Nyquist's stands for its mirror image too.
        doubled = 2 * np.arange(given)
        counts = np.where((doubled == 0) | (doubled == points), 1, 2 * (doubled < points))
        basis = _basis(given, points, points, parts, is_inverse=True)[..., :1] * counts[:, None, None, None]
    else:
        points = integers_of(length)[0] if length else given
        kept = points // 2 + 1 if attribute(node, "onesided") else points
        basis = _basis(given, points, kept, parts, is_inverse=is_inverse)
    order = [*(each for each in range(rank - 1) if each != along), along, rank - 1]
    return b.transpose(_transformed(b, b.transpose(x, order), basis), inverse(order))


def _stft(
    b: Builder,
    node: ir.Node,
    x: ir.Value,
    step: ir.Value,
    window: ir.Value | None = None,
    length: ir.Value | None = None,
) -> ir.Value:
    batch, frames, kept, _ = result_shape(node)
    points = shape_of(window)[0] if window else integers_of(length)[0] if length else shape_of(x)[1]
    places = integers_of(step)[0] * np.arange(frames)[:, None] + np.arange(points)
    framed = b("Gather", b.reshape(x, (batch, shape_of(x)[1], -1)), places, axis=1)
    if window:
        framed = b.wide("Mul", framed, b.reshape(window, (points, 1)))
    return _transformed(b, framed, _basis(points, points, kept, shape_of(framed)[-1]))


RULES: dict[str, Rule] = {"DFT": _dft, "STFT": _stft}
