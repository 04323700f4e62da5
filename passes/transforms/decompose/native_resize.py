"""Resizes that TOSA's RESIZE can do in one step: nearest or linear, of two axes, at evenly spaced places."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import inverse, is_float, rank_of, shape_of

# TOSA's own limits.
_MOST_PARTS, _LONGEST_AXIS = 2048, 16383
_MOST_ENLARGED, _MOST_SHRUNK = 256, 16


@dataclass(frozen=True)
class Places:
    """Where each output position of one axis lies in the input, in steps of 1 / `parts`."""

    steps: Array
    parts: int

    @classmethod
    def linear(cls, at: Array, size: int) -> "Places | None":
        """Not for shrinking, whose means are worth a finer grid than the input's.

        The weights' denominator must be a power of two, or the sums would be stored at 32 or 64 bits.
        """
        found = _evenly_spaced(at) if len(at) >= size else None
        if not (found and found.parts.bit_count() == 1 and found.fits(size)):
            return None
        return found if np.allclose(found.steps / found.parts, at, rtol=0, atol=1e-6) else None

    @classmethod
    def nearest(cls, at: Array, indices: Array, size: int) -> "Places | None":
        """RESIZE rounds ties up. An offset makes any other rule of that."""
        if not (found := _evenly_spaced(at)):
            return None
        half, parts = found.parts, 2 * found.parts
        for offset in (0, -1, -half, half - 1):
            tried = cls(2 * found.steps + offset, parts)
            if tried.fits(size) and np.array_equal(
                ((tried.steps + half) // parts).clip(0, size - 1), indices
            ):
                return tried
        return None

    def fits(self, size: int) -> bool:
        first, beyond = self.steps[0], self.steps[-1] - (size - 1) * self.parts
        step = self.steps[1] - first if len(self.steps) > 1 else self.parts
        return bool(
            self.parts <= min(_MOST_PARTS, _MOST_ENLARGED * step)
            and max(size, len(self.steps)) <= _LONGEST_AXIS
            and step < _MOST_SHRUNK * self.parts
            and -self.parts <= first < self.parts
            and -_MOST_SHRUNK * self.parts <= beyond < self.parts
        )


def _evenly_spaced(at: Array) -> Places | None:
    if len(at) < 2:
        return None
    numbers = float(at[0]), float(at[-1] - at[0]) / (len(at) - 1)
    first, step = (Fraction(number).limit_denominator(_MOST_PARTS) for number in numbers)
    parts = math.lcm(first.denominator, step.denominator)
    return Places(int(first * parts) + int(step * parts) * np.arange(len(at)), parts)


def resized(b: Builder, op: str, x: ir.Value, places: Mapping[int, Places | None]) -> ir.Value | None:
    """`places` has each axis that changes. Gives None if RESIZE cannot do that."""
    order = [0, 1, 2, 3] if 1 in places else [0, 2, 3, 1]
    if not (is_float(x) and rank_of(x) == 4 and places and set(places) <= set(order[1:3])):
        return None
    sizes = [shape_of(x)[axis] for axis in order[1:3]]
    rows, columns = (
        places.get(axis, Places(np.arange(size), 1)) for axis, size in zip(order[1:3], sizes, strict=True)
    )
    if not (rows and columns) or max(sizes) > _LONGEST_AXIS:
        return None
    parts = {"row_parts": rows.parts, "column_parts": columns.parts}
    return b.transpose(b(op, b.transpose(x, order), rows.steps, columns.steps, **parts), inverse(order))
