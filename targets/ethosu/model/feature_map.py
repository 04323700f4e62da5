"""Where the values of an input or output feature map lie: up to four tiles, in one of two layouts."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hilt.passes.base.program import Array

from .memory import Access, Memory
from .registers import Fault, Registers, signed

Shape = tuple[int, int, int]
"""Height, width, depth."""

MAX_ELEMENTS = 1 << 28
"""Strides of zero let a damaged stream describe a huge map within a small region."""

BAND_VALUES = 1 << 17
"""How many results are worked out at a time, so that their wide forms stay in the CPU's cache."""

RUN_VALUES = 512
"""From about this length on, NumPy is faster along an array's last axis than through its own buffers."""

_BRICK = 16
_NHWC, _NHCWB16 = 0, 1


def output_shape(registers: Registers) -> Shape:
    return registers.size("OFM_HEIGHT"), registers.size("OFM_WIDTH"), registers.size("OFM_DEPTH")


def in_bands(shape: Shape, dtype: DTypeLike, compute: Callable[[slice], Array], most_rows: int) -> Array:
    """The contiguous array of what `compute` gives for each band of rows. Integers that do not fit wrap."""
    height, width, depth = shape
    step = max(1, min(most_rows, BAND_VALUES // (width * depth)))
    if step >= height:
        values = compute(slice(0, height))
        whole = values if values.shape == shape else np.broadcast_to(values, shape).copy()
        return whole.astype(dtype, order="C", copy=False)
    results = np.empty(shape, dtype)
    for y in range(0, height, step):
        results[y : y + step] = compute(slice(y, min(y + step, height)))
    return results


def require_size(name: str, shape: Shape) -> None:
    if shape[0] * shape[1] * shape[2] > MAX_ELEMENTS:
        raise Fault(f"its {name} has the shape {shape}; the model's limit is {MAX_ELEMENTS} values")


def element_type(registers: Registers, name: str) -> np.dtype[Any]:
    precision = f"{name}_PRECISION"
    size = 1 << registers.field(precision, 1 if name == "OFM" else 2, 2)
    kind = "i" if registers.field(precision, 0) else "u"
    if registers.npu.family != "u85" and (size == 8 or (size, kind) == (4, "u")):
        raise Fault(f"{precision} asks for {np.dtype(f'{kind}{size}')} data, which the NPU does not have")
    return np.dtype(f"<{kind}{size}")


def as_16_bit(value: int, dtype: np.dtype[Any]) -> int:
    """A zero point, limit or scalar register, which is signed if the data is."""
    return signed(value, 16) if dtype.kind == "i" else value


def input_zero_point(registers: Registers, name: str) -> int:
    dtype = element_type(registers, name)
    return 0 if dtype.itemsize >= 4 else as_16_bit(registers[f"{name}_ZERO_POINT"], dtype)


@cache
def limits_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


class FeatureMap:
    """The map that the registers starting with `name` (IFM, IFM2 or OFM) describe."""

    def __init__(self, registers: Registers, name: str, shape: Shape) -> None:
        require_size(name, shape)
        self.shape = shape
        self.dtype = element_type(registers, name)
        self._pieces = list(self._split(registers, name))
        first = self._pieces[0][1] if len(self._pieces) == 1 else None
        self._whole = first if first and first.dtype == self.dtype else None

    def read(self, memory: Memory, dtype: DTypeLike = None) -> Array:
        """A copy, since an operation's output may overwrite its input."""
        if self._whole:
            return memory.read(self._whole).astype(dtype or self.dtype, order="C")
        values = np.empty(self.shape, self.dtype)
        for index, access in self._pieces:
            values[index].view(access.dtype)[...] = memory.read(access)
        return values.astype(dtype or self.dtype, copy=False)

    def write(self, memory: Memory, values: Array) -> None:
        """`values` are contiguous and have the map's shape and type."""
        if self._whole:
            memory.write(self._whole, values)
            return
        for index, access in self._pieces:
            memory.write(access, values[index].view(access.dtype))

    def _split(self, registers: Registers, name: str) -> Iterator[tuple[tuple[slice, ...], Access]]:
        """Cut the map into the pieces that one strided view each can reach."""
        depth, item = self.shape[2], self.dtype.itemsize
        region = registers.field(f"{name}_REGION", 0, 3)
        stride_y, stride_x, stride_c = (registers.stride(f"{name}_STRIDE_{axis}") for axis in "YXC")
        layout = registers.field(f"{name}_PRECISION", 6, 2)
        # A run along the depth is its first element, its count of elements, and the channels in each.
        if layout == _NHWC:
            stride_c, runs = item, [(0, depth, 1)]
        elif layout == _NHCWB16 and depth <= _BRICK and math.prod(self.shape) <= RUN_VALUES:
            stride_x, stride_c, runs = _BRICK * item, item, [(0, depth, 1)]
        elif layout == _NHCWB16:
            stride_x = _BRICK * item
            runs = [(0, depth // _BRICK, _BRICK), (depth // _BRICK, 1, depth % _BRICK)]
        else:
            raise Fault(f"{name}_PRECISION has the unknown layout {layout}")

        for tile, (rows, columns) in enumerate(self._tiles(registers, name)):
            for first, count, channels in runs:
                shape = (rows.stop - rows.start, columns.stop - columns.start, count)
                if channels and all(shape):
                    offset = registers.address(f"{name}_BASE{tile}") + first * stride_c
                    # NumPy moves a brick several times faster as one opaque element than as 16 values.
                    element = np.dtype(f"V{channels * item}") if channels > 1 else self.dtype
                    access = Access(region, offset, shape, (stride_y, stride_x, stride_c), element)
                    yield (rows, columns, slice(first * _BRICK, first * _BRICK + count * channels)), access

    def _tiles(self, registers: Registers, name: str) -> list[tuple[slice, slice]]:
        height, width, _ = self.shape
        split_x = min(width, registers.size(f"{name}_WIDTH0"))
        left_y, right_y = (min(height, registers.size(f"{name}_HEIGHT{side}")) for side in (0, 1))
        left, right = slice(0, split_x), slice(split_x, width)
        return [
            (slice(0, left_y), left),
            (slice(0, right_y), right),
            (slice(left_y, height), left),
            (slice(right_y, height), right),
        ]
