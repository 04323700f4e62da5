"""The values of a method: tensors, numbers and lists."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from hilt.passes.base.program import Array
from hilt.passes.graph.limits import MAX_ELEMENTS

from .tables import Malformed, span

DTYPES = {
    code: np.dtype(kind)
    for code, kind in {
        0: np.uint8, 1: np.int8, 2: np.int16, 3: np.int32, 4: np.int64, 5: np.float16, 6: np.float32,
        7: np.float64, 11: np.bool_, 15: ml_dtypes.bfloat16, 27: np.uint16, 28: np.uint32, 29: np.uint64,
    }.items()
}  # fmt: skip
"""By their codes in ScalarType."""

_MOST_AXES = 16


@dataclass(frozen=True, eq=False)
class Tensor:
    """Between a method's steps, arrays lie as in memory, and have any shape of the right size."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: tuple[int, ...]
    """Its axes in memory, from the outermost."""

    place: Hashable = None
    """Where it lies. A view has no instruction, only the place of its base."""

    data: memoryview | None = None
    """Of a constant, or the first value of state."""

    is_constant: bool = False

    def __post_init__(self) -> None:
        if sorted(self.order) != list(range(len(self.shape))) or min(self.shape, default=0) < 0:
            raise Malformed("a tensor has no valid shape")
        if len(self.shape) > _MOST_AXES or math.prod(filter(None, self.shape)) > MAX_ELEMENTS:
            raise Malformed(f"a tensor is over the limit of {MAX_ELEMENTS:,} values or {_MOST_AXES} axes")
        if self.data is not None:
            span(self.data, 0, self.nbytes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_row_major(self) -> bool:
        longer = [axis for axis in self.order if self.shape[axis] > 1]
        return longer == sorted(longer)

    def logical(self, stored: Array) -> Array:
        return stored.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))

    def stored(self, logical: Array) -> Array:
        return np.array(logical.reshape(self.shape).transpose(self.order), self.dtype, order="C")

    def first_value(self) -> Array:
        """As it is stored. The runtime leaves state without data undefined, and here it is zeros."""
        if self.data is None:
            return np.broadcast_to(np.zeros((), self.dtype), self.size)
        return np.frombuffer(self.data, self.dtype, self.size)


Value = Tensor | int | float | str | Sequence[Any] | None


def tensors_in(value: Value) -> list[Tensor]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Tensor)]
