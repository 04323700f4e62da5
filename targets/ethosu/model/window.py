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
        self.is_one_value = self._span == self.stride == (1, 1) and not (self.is_padded or self._upscale)
        """Whether each output position sees just the input's value at the same place."""

        self.zero_point = input_zero_point(registers, "IFM")
        lowest, highest = limits_of(self.input.dtype)
        self.largest_input = max(highest - self.zero_point, self.zero_point - lowest)

    def read(self, memory: Memory, padding: int = 0) -> Array:
        """The input less its zero point, upscaled and padded, in as narrow a type as holds it."""
        dtype = np.int16 if max(self.largest_input, abs(padding)) < 1 << 15 else np.int32
        values = self.input.read(memory, dtype)
        if self.zero_point:
            values -= self.zero_point
        if not self.is_padded and self._upscale == _NO_UPSCALE:
            return values
        padded = np.zeros(self._padded_shape, dtype)
        if padding:
            padded.fill(padding)
        inside = padded[self._inside]
        if self._upscale == _ZEROS:
            inside[...] = 0
            inside[::2, ::2] = values
        elif self._upscale == _NEAREST:
            inside[...] = values.repeat(2, 0).repeat(2, 1)[: inside.shape[0], : inside.shape[1]]
        else:
            inside[...] = values
        return padded

    def slide(self, padded: Array, rows: slice, dtype: DTypeLike, *, whole_rows: bool = False) -> Array:
        """What these output rows see of `padded`, with the axes (y, x, kernel y, kernel x, channel).

        With `whole_rows`, what one place of the kernel sees of a row has no gaps.
        """
        (stride_y, stride_x), (dilation_y, dilation_x) = self.stride, self.dilation
        band = padded[rows.start * stride_y : (rows.stop - 1) * stride_y + self._span[0]]
        if whole_rows and stride_x > 1:
            row, column, _ = band.strides
            taps = (len(band), self.kernel[1], self.output_width)
            band = _gathered(band, taps, (row, column * dilation_x, column * stride_x), column).astype(dtype)
            row, tap, column, channel = band.strides
        else:
            band = band.astype(dtype)
            row, column, channel = band.strides
            column, tap = column * stride_x, column * dilation_x
        shape = (rows.stop - rows.start, self.output_width, *self.kernel, band.shape[-1])
        return np.ndarray(shape, dtype, band, 0, (row * stride_y, column, row * dilation_y, tap, channel))

    def unroll(self, padded: Array, rows: slice, dtype: DTypeLike) -> Array:
        """The same values as a matrix, with a row for each output position."""
        (stride_y, stride_x), (dilation_y, dilation_x) = self.stride, self.dilation
        positions = (rows.stop - rows.start, self.output_width)
        if self._span == self.stride == (1, 1):
            patches = padded[rows]
        else:
            row, column, _ = padded.strides
            shape, strides = (
                (*positions, self.kernel[0]),
                (row * stride_y, column * stride_x, row * dilation_y),
            )
            band = padded[rows.start * stride_y :]
            if dilation_x == 1:
                patches = _gathered(band, shape, strides, column * self.kernel[1])
            else:
                patches = _gathered(band, (*shape, self.kernel[1]), (*strides, column * dilation_x), column)
        return patches.astype(dtype).reshape(positions[0] * positions[1], -1)

    def counts(self, axis: int) -> Array:
        """For each output row (axis 0) or column (1), how many of the kernel's lie outside the padding."""
        inside = np.zeros(self._padded_shape[axis], bool)
        inside[self._inside[axis]] = True
        windows = sliding_window_view(inside, self._span[axis])[:: self.stride[axis], :: self.dilation[axis]]
        return np.asarray(windows.sum(axis=1))


def _gathered(values: Array, shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> Array:
    """A copy of the runs of `size` bytes at those strides. NumPy moves a run fastest as one element."""
    runs: Array = np.ndarray(shape, f"V{size}", values, 0, strides)
    return runs.copy().view(values.dtype).reshape(*shape, -1)
