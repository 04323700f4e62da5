"""An NPU's axis holds 65,536 values. Vela cuts most operators up for that, but no transpose before the U85.

It also merges axes to transpose more than three, and transposes to sum along any axis but the last.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce

from hilt.passes.base.storage import INT32
from hilt.passes.emit.tosa.ops import Ops, around
from hilt.passes.emit.tosa.tensor import Tensor

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)

LONGEST_AXIS = 2**16
_LONGEST_INT32_ROW = 2**14
"""Of those that a transpose moves whole."""

_MOST_ADDED_SLICES = 16


class ShortTransposes(Ops):
    def transpose(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        longer = [size for size in x.shape if size > 1]
        is_direct = math.prod(x.shape[:-3]) == 1
        longest = max(x.shape, default=1) if is_direct else math.prod(longer) // min(longer)
        if x.data is not None or longest <= (_LONGEST_INT32_ROW if x.dtype == INT32 else LONGEST_AXIS):
            return super().transpose(x, permutation)
        sizes, order = _merged(x.shape, permutation)
        moved = (
            self._in_pieces(self.reshape(x, sizes), order)
            if len(sizes) <= 3
            else self._in_steps(x, sizes, order)
        )
        return self.reshape(moved, [x.shape[axis] for axis in permutation])

    def _in_steps(self, x: Tensor, sizes: Sequence[int], order: Sequence[int]) -> Tensor:
        """Each brings one axis to the front, which takes only three."""
        now = sorted(order)
        settled = next(n for n in range(len(order)) if list(order[n:]) == sorted(order[n:]))
        for axis in reversed(order[:settled]):
            shape = around([sizes[each] for each in now], now.index(axis))
            x = self._in_pieces(self.reshape(x, shape), [1, 0, 2])
            now.insert(0, now.pop(now.index(axis)))
        return x

    def _in_pieces(self, x: Tensor, order: Sequence[int]) -> Tensor:
        limit = _LONGEST_INT32_ROW if x.dtype == INT32 else LONGEST_AXIS
        moved = [axis for axis in order if x.shape[axis] > 1]
        if max(x.shape) <= limit or moved == sorted(moved):
            return super().transpose(x, order)
        axis = x.shape.index(size := max(x.shape))
        step = math.ceil(size / math.ceil(size / limit))
        pieces = (self.slice_axis(x, axis, start, min(step, size - start)) for start in range(0, size, step))
        return self.concat([self._in_pieces(piece, order) for piece in pieces], list(order).index(axis))


class SumsWithoutLongTransposes(FencingOps):
    def reduce(self, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        if op != "REDUCE_SUM":
            return super().reduce(op, x, axes)
        for axis in sorted(axes, reverse=True):
            outer, size, inner = around(x.shape, axis)
            result = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            if inner == 1 or max(outer, size, inner) <= LONGEST_AXIS:
                x = super().reduce(op, x, [axis])
            elif size <= _MOST_ADDED_SLICES:
                whole = self.fence(x)  # or Vela folds a RESCALE before it into sums of the wrong parts
                slices = (self.slice_axis(whole, axis, start, 1) for start in range(size))
                x = reduce(partial(self.elementwise, "ADD"), slices)
            else:
                rows = self.transpose(self.reshape(x, (outer, size, inner)), [0, 2, 1])
                x = self.reshape(super().reduce(op, rows, [2]), result)
        return x


def _merged(shape: Sequence[int], permutation: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same transpose without axes of 1, and with one axis for those that stay neighbours."""
    kept = sorted(axis for axis in permutation if shape[axis] > 1)
    order = [kept.index(axis) for axis in permutation if shape[axis] > 1]
    runs = [
        [axis for _, axis in run]
        for _, run in itertools.groupby(enumerate(order), lambda pair: pair[1] - pair[0])
    ]
    return [math.prod(shape[kept[axis]] for axis in run) for run in sorted(runs)], list(
        map(sorted(runs).index, runs)
    )
