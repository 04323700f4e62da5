"""The sums of a convolution, before its bias."""

import numpy as np

from hilt.passes.base.program import Array

from .weights import Weights
from .window import Window

_PATCH_VALUES = 1 << 18
"""How many input values are unrolled for one matrix product."""

_KEPT_VALUES = 1 << 15
"""A larger kernel stays in its narrow type between runs, which is a quarter of the memory."""


class Products:
    """Of one operation, for as long as its weights stay the same."""

    def __init__(self, window: Window, weights: Weights, *, depthwise: bool) -> None:
        self.weights, self._window, self._depthwise = weights, window, depthwise
        self.bound = weights.gain * window.largest_input
        """No partial sum exceeds it, in whatever order BLAS adds, so floats this wide stay exact."""

        self._dtype = np.dtype(np.float32 if self.bound <= 1 << 24 else np.float64)
        row_values = window.output_width * weights.values[0].size
        self.most_rows = _PATCH_VALUES // row_values
        # NumPy is fastest along a whole row, so a depthwise kernel is repeated for each position in one.
        self._by_rows = depthwise and row_values * len(weights.values) <= 4 * _PATCH_VALUES
        self._kept: Array | None = None

    @property
    def nbytes(self) -> int:
        return 0 if self._kept is None else self._kept.nbytes

    def kernel(self) -> Array:
        """In the form that `sums` takes."""
        if self._kept is not None:
            return self._kept
        values = self.weights.values
        if self._depthwise:
            kernel = values[..., 0].transpose(1, 2, 0)[:, :, None].astype(self._dtype, order="C")
            kernel = kernel.repeat(self._window.output_width, 2) if self._by_rows else kernel
        else:
            kernel = values.astype(self._dtype).reshape(len(values), -1).T
        if kernel.size <= _KEPT_VALUES:
            self._kept = kernel
        return kernel

    def sums(self, padded: Array, kernel: Array, rows: slice) -> Array:
        window = self._window
        if not self._depthwise:
            patches = window.unroll(padded, rows, self._dtype)
            return np.asarray(patches @ kernel).reshape(-1, window.output_width, kernel.shape[1])
        windows = window.slide(padded, rows, self._dtype, whole_rows=self._by_rows)
        height, width, *taps, channels = windows.shape
        run = kernel[0, 0].size
        runs = windows.transpose(0, 2, 3, 1, 4).reshape(height, *taps, -1, run)
        sums = np.einsum("hyxwc,yxc->hwc", runs, kernel.reshape(*taps, run))
        return np.asarray(sums).reshape(height, width, channels)
