"""Vela sums an axis above 65,536 in blocks, and then sums the blocks' sums.

It gets that wrong once it has joined a RESCALE to the sum. One that follows is applied to each block by
itself. After one that widens, the blocks' sums saturate in the narrow type. For a U55 it may refuse the sum.
"""

from collections.abc import Sequence

from hilt.passes.emit.tosa.tensor import Tensor

from .fence import FencingOps
from .long_axes import LONGEST_AXIS

VELA_VERSIONS = ("5.2.0",)


class FencedLongSums(FencingOps):
    def reduce(self, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        if op != "REDUCE_SUM" or all(x.shape[axis] <= LONGEST_AXIS for axis in axes):
            return super().reduce(op, x, axes)
        return self.fence(super().reduce(op, self.fence(x), axes))
