"""The sums of a convolution, before its bias."""

import numpy as np

from hilt.passes.base.program import Array

from .memory import Memory
from .weights import Weights
from .window import Window

_PATCH_VALUES = 1 << 20
"""How many input values are unrolled for one matrix product."""


class Products:
    """Of one run. It has read its input, which the output may then overwrite."""

    def __init__(self, window: Window, weights: Weights, memory: Memory, *, depthwise: bool) -> None:
        self._window, self._padded = window, window.read(memory)
        self.bound = weights.gain * window.largest_input
        """No partial sum exceeds it, in whatever order BLAS adds, so floats this wide stay exact."""

        kernel = weights.values.astype(np.float32 if self.bound <= 1 << 24 else np.float64)
        row_values = window.output_width * kernel[0].size
        self.most_rows = _PATCH_VALUES // row_values
        if depthwise:
            # NumPy is fastest along a whole row, and at a stride of 1 each tap sees one without gaps.
            by_rows = window.stride[1] == 1 and row_values * len(kernel) <= _PATCH_VALUES
            kernel = np.tile(kernel[..., 0].transpose(1, 2, 0), window.output_width if by_rows else 1)
            kernel = np.ascontiguousarray(kernel)
        self._kernel, self._multiply = kernel, _multiply_depthwise if depthwise else _multiply

    def __call__(self, rows: slice) -> Array:
        return self._multiply(self._window.slide(self._padded, rows, self._kernel.dtype), self._kernel)


def _multiply(windows: Array, kernel: Array) -> Array:
    matrix = kernel.reshape(len(kernel), -1).T
    patches = np.ascontiguousarray(windows).reshape(-1, len(matrix))
    return np.asarray(patches @ matrix).reshape(*windows.shape[:2], -1)


def _multiply_depthwise(windows: Array, kernel: Array) -> Array:
    """The last axis of `kernel` holds the channels of one position, or of all positions in a row."""
    height, width, *taps, channels = windows.shape
    runs = windows.transpose(0, 2, 3, 1, 4).reshape(height, *taps, -1, kernel.shape[2])
    return np.asarray(np.einsum("hyxwc,yxc->hwc", runs, kernel)).reshape(height, width, channels)
