"""The kernel that slides over the input of a convolution or pool: size, stride, padding and upscaling."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from hilt.passes.program import Array

from .feature_map import MAX_ELEMENTS, FeatureMap, input_zero_point, output_shape
from .memory import Memory
from .registers import Fault, Registers
from .scaling import magnitude

_NO_UPSCALE, _NEAREST, _ZEROS = 0, 1, 2
_ACCUMULATOR_BITS = {0: 32, 1: 40}


class Window:
    """Pairs are (y, x)."""

    def __init__(self, registers: Registers, depth: int) -> None:
        def bit(position: int) -> int:
            return registers.field("KERNEL_STRIDE", position)

        self.stride = (1 + bit(1) + 2 * bit(9), 1 + bit(0) + 2 * bit(6))
        self.dilation = (1 + bit(4), 1 + bit(3))
        self._span = (registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH"))
        self.kernel = (-(-self._span[0] // self.dilation[0]), -(-self._span[1] // self.dilation[1]))
        top, left, bottom, right = (
            registers.field(f"IFM_PAD_{side}", 0, 7) for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")
        )
        self.is_padded = any((top, left, bottom, right))

        self._upscale = registers.field("IFM_UPSCALE", 0, 2)
        if self._upscale > _ZEROS:
            raise Fault(f"IFM_UPSCALE has the unknown mode {self._upscale}")

        # No register holds the input's size: it is whatever the output needs, less the padding.
        out_height, out_width, _ = output_shape(registers)
        padded_height = (out_height - 1) * self.stride[0] + self._span[0]
        padded_width = (out_width - 1) * self.stride[1] + self._span[1]
        self._padded_shape = (padded_height, padded_width, depth)
        if padded_height * padded_width * depth > MAX_ELEMENTS:
            raise Fault(f"its IFM has the shape {self._padded_shape}; the limit is {MAX_ELEMENTS} values")
        height, width = max(0, padded_height - top - bottom), max(0, padded_width - left - right)
        self._inside = (slice(top, top + height), slice(left, left + width))
        if self._upscale:
            height, width = (height + 1) // 2, (width + 1) // 2
        self.input = FeatureMap(registers, "IFM", (height, width, depth))

        self._zero_point = input_zero_point(registers, "IFM")
        limits = np.iinfo(self.input.dtype)
        self.largest_input = max(int(limits.max) - self._zero_point, self._zero_point - int(limits.min))
        self._accumulator_format = registers.field("ACC_FORMAT", 0, 2)

    def read(self, memory: Memory, dtype: DTypeLike, padding: int = 0) -> Array:
        """The input less its zero point, as a view with the axes (y, x, kernel y, kernel x, channel)."""
        values = self.input.read(memory, dtype)
        if self._zero_point:
            values -= self._zero_point
        if not self.is_padded and self._upscale == _NO_UPSCALE:
            return self._slide(values)
        padded = np.full(self._padded_shape, padding, dtype)
        inside = padded[self._inside]
        if self._upscale == _ZEROS:
            inside[...] = 0
            inside[::2, ::2] = values
        elif self._upscale == _NEAREST:
            inside[...] = values.repeat(2, 0).repeat(2, 1)[: inside.shape[0], : inside.shape[1]]
        else:
            inside[...] = values
        return self._slide(padded)

    def counts(self) -> Array:
        """For each output position, how many of the kernel's elements lie outside the padding."""
        inside = np.zeros((*self._padded_shape[:2], 1), np.int64)
        inside[self._inside] = 1
        return np.asarray(self._slide(inside).sum(axis=(2, 3)))

    def check_accumulator(self, sums: Array, bound: int) -> None:
        """Refuse sums that the accumulator cannot hold. `bound` is the largest that any input could give."""
        bits = _ACCUMULATOR_BITS.get(self._accumulator_format)
        if bits is None:
            raise Fault(f"the model lacks accumulator format {self._accumulator_format}")
        limit = 1 << (bits - 1)
        if bound >= limit and (sums.max() >= limit or sums.min() < -limit):
            raise Fault(f"a sum of magnitude {magnitude(sums)} overflows the {bits}-bit accumulator")

    def _slide(self, padded: Array) -> Array:
        if self._span == (1, 1):
            return padded[:: self.stride[0], :: self.stride[1], None, None]
        windows = sliding_window_view(padded, self._span, axis=(0, 1)).transpose(0, 1, 3, 4, 2)  # type: ignore[call-overload]
        return np.asarray(
            windows[:: self.stride[0], :: self.stride[1], :: self.dilation[0], :: self.dilation[1]]
        )
