"""The kernel that slides over the input of a convolution or pool: size, stride, padding and upscaling."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from hilt.passes.base.program import Array

from .feature_map import MAX_ELEMENTS, FeatureMap, input_zero_point, limits_of, output_shape
from .memory import Memory
from .registers import Fault, Registers

_NO_UPSCALE, _NEAREST, _ZEROS = 0, 1, 2


class Window:
    """Pairs are (y, x)."""

    def __init__(self, registers: Registers, depth: int) -> None:
        def bit(position: int) -> int:
            return registers.field("KERNEL_STRIDE", position)

        self.stride = (1 + bit(1) + 2 * bit(9), 1 + bit(0) + 2 * bit(6))
        self.dilation = (1 + bit(4), 1 + bit(3))
        self._span = (registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH"))
        self.kernel = (-(-self._span[0] // self.dilation[0]), -(-self._span[1] // self.dilation[1]))
        top, left = (registers.field(f"IFM_PAD_{side}", 0, 7) for side in ("TOP", "LEFT"))
        bottom, right = (registers.field(f"IFM_PAD_{side}", 0, 8) for side in ("BOTTOM", "RIGHT"))
        self.is_padded = any((top, left, bottom, right))

        self._upscale = registers.field("IFM_UPSCALE", 0, 2)
        if self._upscale > _ZEROS:
            raise Fault(f"IFM_UPSCALE has the unknown mode {self._upscale}")

        # No register holds the input's size: it is whatever the output needs, less the padding.
        output_height, self.output_width, _ = output_shape(registers)
        padded_height = (output_height - 1) * self.stride[0] + self._span[0]
        padded_width = (self.output_width - 1) * self.stride[1] + self._span[1]
        self._padded_shape = (padded_height, padded_width, depth)
        if padded_height * padded_width * depth > MAX_ELEMENTS:
            raise Fault(f"its IFM has the shape {self._padded_shape}; the limit is {MAX_ELEMENTS} values")
        height, width = max(0, padded_height - top - bottom), max(0, padded_width - left - right)
        self._inside = (slice(top, top + height), slice(left, left + width))
        if self._upscale:
            height, width = (height + 1) // 2, (width + 1) // 2
        self.input = FeatureMap(registers, "IFM", (height, width, depth))

        self._zero_point = input_zero_point(registers, "IFM")
        lowest, highest = limits_of(self.input.dtype)
        self.largest_input = max(highest - self._zero_point, self._zero_point - lowest)

    def read(self, memory: Memory, padding: int = 0) -> Array:
        """The input less its zero point, upscaled and padded, in as narrow a type as holds it."""
        dtype = np.int16 if max(self.largest_input, abs(padding)) < 1 << 15 else np.int32
        values: Array = self.input.read(memory).astype(dtype, copy=False)
        if self._zero_point:
            values -= self._zero_point
        if not self.is_padded and self._upscale == _NO_UPSCALE:
            return values
        padded = np.full(self._padded_shape, padding, dtype)
        inside = padded[self._inside]
        if self._upscale == _ZEROS:
            inside[...] = 0
            inside[::2, ::2] = values
        elif self._upscale == _NEAREST:
            inside[...] = values.repeat(2, 0).repeat(2, 1)[: inside.shape[0], : inside.shape[1]]
        else:
            inside[...] = values
        return padded

    def slide(self, padded: Array, rows: slice, dtype: DTypeLike) -> Array:
        """What these output rows see of `padded`, with the axes (y, x, kernel y, kernel x, channel)."""
        (stride_y, stride_x), (dilation_y, dilation_x) = self.stride, self.dilation
        band = padded[rows.start * stride_y : (rows.stop - 1) * stride_y + self._span[0]].astype(dtype)
        row, column, channel = band.strides
        shape = (rows.stop - rows.start, self.output_width, *self.kernel, band.shape[2])
        strides = (row * stride_y, column * stride_x, row * dilation_y, column * dilation_x, channel)
        return np.ndarray(shape, dtype, band, 0, strides)

    def counts(self, axis: int) -> Array:
        """For each output row (axis 0) or column (1), how many of the kernel's lie outside the padding."""
        inside = np.zeros(self._padded_shape[axis], bool)
        inside[self._inside[axis]] = True
        windows = sliding_window_view(inside, self._span[axis])[:: self.stride[axis], :: self.dilation[axis]]
        return np.asarray(windows.sum(axis=1))
