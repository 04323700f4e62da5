"""Vela misreads broadcasts among more than four axes, so axes that broadcast alike are merged."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor, constant

VELA_VERSIONS = ("5.2.0",)


class MergedAxes(Ops):
    def elementwise(self, op: str, *inputs: Tensor | float, shift: int = 0) -> Tensor:
        like = [item for item in inputs if isinstance(item, Tensor)][-1]
        tensors = self.same_rank(*(x if isinstance(x, Tensor) else constant(x, like.dtype) for x in inputs))
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
        if len(shape) > 4 and len((views := _merged_axes([x.shape for x in tensors]))[0]) < len(shape):
            viewed = [self.reshape(x, view) for x, view in zip(tensors, views, strict=True)]
            return self.reshape(super().elementwise(op, *viewed, shift=shift), shape)
        return super().elementwise(op, *tensors, shift=shift)


def _merged_axes(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    columns = [column for column in zip(*shapes, strict=True) if max(column) > 1] or [(1,) * len(shapes)]
    runs = itertools.groupby(columns, key=lambda column: [size > 1 for size in column])
    merged = [[math.prod(sizes) for sizes in zip(*run, strict=True)] for _, run in runs]
    return [list(shape) for shape in zip(*merged, strict=True)]
