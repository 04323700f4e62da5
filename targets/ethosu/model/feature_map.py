"""Where the values of an input or output feature map lie: up to four tiles, in one of two layouts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hilt.passes.program import Array

from .memory import Access, Memory
from .registers import Fault, Registers, signed

Shape = tuple[int, int, int]
"""Height, width, depth."""

MAX_ELEMENTS = 1 << 28
"""Strides of zero let a damaged stream describe a huge map within a small region."""

_BRICK = 16
_NHWC, _NHCWB16 = 0, 1


def output_shape(registers: Registers) -> Shape:
    return registers.size("OFM_HEIGHT"), registers.size("OFM_WIDTH"), registers.size("OFM_DEPTH")


def element_type(registers: Registers, name: str) -> np.dtype[Any]:
    precision = f"{name}_PRECISION"
    size = 1 << registers.field(precision, 1 if name == "OFM" else 2, 2)
    kind = "i" if registers.field(precision, 0) else "u"
    if size == 8 or (size, kind) == (4, "u"):
        raise Fault(f"{precision} asks for {np.dtype(f'{kind}{size}')} data, which the NPU does not have")
    return np.dtype(f"<{kind}{size}")


def as_16_bit(value: int, dtype: np.dtype[Any]) -> int:
    """A zero point, limit or scalar register, which is signed if the data is."""
    return signed(value, 16) if dtype.kind == "i" else value


def input_zero_point(registers: Registers, name: str) -> int:
    dtype = element_type(registers, name)
    return 0 if dtype.itemsize == 4 else as_16_bit(registers[f"{name}_ZERO_POINT"], dtype)


class FeatureMap:
    """The map that the registers starting with `name` (IFM, IFM2 or OFM) describe."""

    def __init__(self, registers: Registers, name: str, shape: Shape) -> None:
        if shape[0] * shape[1] * shape[2] > MAX_ELEMENTS:
            raise Fault(f"its {name} has the shape {shape}; the model's limit is {MAX_ELEMENTS} values")
        self.shape = shape
        self.dtype = element_type(registers, name)
        self._pieces = list(self._split(registers, name))

    def read(self, memory: Memory, dtype: DTypeLike) -> Array:
        values = np.empty(self.shape, dtype)
        for index, access in self._pieces:
            # Splitting the depth axis into bricks never copies, so this fills `values`.
            values[index].reshape(access.shape)[...] = memory.read(access)
        return values

    def write(self, memory: Memory, values: Array) -> None:
        for index, access in self._pieces:
            memory.write(access, values[index].reshape(access.shape))

    def _split(self, registers: Registers, name: str) -> Iterator[tuple[tuple[slice, ...], Access]]:
        """Cut the map into the pieces that one strided view each can reach."""
        depth, item = self.shape[2], self.dtype.itemsize
        region = registers.field(f"{name}_REGION", 0, 3)
        stride_y, stride_x, stride_c = (registers.stride(f"{name}_STRIDE_{axis}") for axis in "YXC")
        layout = registers.field(f"{name}_PRECISION", 6, 2)
        if layout == _NHWC:
            runs = [(0, 1, depth)]
        elif layout == _NHCWB16:
            stride_x = _BRICK * item
            runs = [(0, depth // _BRICK, _BRICK), (depth // _BRICK, 1, depth % _BRICK)]
        else:
            raise Fault(f"{name}_PRECISION has the unknown layout {layout}")

        for tile, (rows, columns) in enumerate(self._tiles(registers, name)):
            base = registers.address(f"{name}_BASE{tile}")
            for first_brick, bricks, channels in runs:
                shape = (rows.stop - rows.start, columns.stop - columns.start, bricks, channels)
                if all(shape):
                    start = first_brick * _BRICK
                    strides = (stride_y, stride_x, stride_c, item)
                    access = Access(region, base + first_brick * stride_c, shape, strides, self.dtype)
                    yield (rows, columns, slice(start, start + bricks * channels)), access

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
