"""NPU_OP_CONV and NPU_OP_DEPTHWISE."""

import numpy as np

from hilt.passes.base.program import Array

from .channel_scales import ChannelScales
from .memory import Memory
from .output import Output
from .registers import Fault, Registers
from .scaling import rounding_of, scale_of, uniform_scale
from .weights import WeightCache, WeightLayout, WeightStreams
from .window import Window

_PATCH_VALUES = 1 << 20
"""How many input values are unrolled for one matrix product."""


class Convolution:
    def __init__(self, registers: Registers, cache: WeightCache, *, depthwise: bool) -> None:
        self._output = Output(registers)
        channels = self._output.map.shape[2]
        depth = channels if depthwise else registers.size("IFM_DEPTH")
        self._window = window = Window(registers, depth)
        if window.input.dtype.itemsize > 2:
            raise Fault("the NPU cannot convolve 32-bit data")

        sub_kernel = 4 if registers.field("KERNEL_STRIDE", 5) else 8
        layout = WeightLayout(
            outputs=channels,
            kernel=window.kernel,
            inputs=1 if depthwise else depth,
            depthwise=depthwise,
            part_kernel_first=bool(registers.field("KERNEL_STRIDE", 2)),
            input_bits=8 * window.input.dtype.itemsize,
            sub_kernel=(sub_kernel // window.dilation[0], sub_kernel // window.dilation[1]),
            output_block=registers.size("OFM_BLK_DEPTH"),
            output_micro_block=4 if registers.npu.macs == 32 else 8,
            cores=1 + registers.field("PARALLEL_MODE", 0),
        )
        self._depthwise = depthwise
        self._weights = WeightStreams(registers, layout, cache)
        self._scales = None if registers.field("OFM_PRECISION", 8) else ChannelScales(registers, channels)
        rounding = rounding_of(registers, "OFM_PRECISION")
        self._global_scale = uniform_scale(*scale_of(registers, "OFM_SCALE"), rounding)

    def __call__(self, memory: Memory) -> None:
        weights = self._weights.read(memory)
        padded = self._window.read(memory)
        scale = self._scales.read(memory) if self._scales else self._global_scale
        # No partial sum exceeds the bound, in whatever order BLAS adds, so floats this wide stay exact.
        bound = weights.gain * self._window.largest_input
        dtype = np.float32 if bound <= 1 << 24 else np.float64
        kernel = weights.values.astype(dtype)
        row_values = self._output.map.shape[1] * kernel[0].size
        multiply = _multiply
        if self._depthwise:
            # NumPy is fastest along a whole row, and at a stride of 1 each tap sees one without gaps.
            by_rows = self._window.stride[1] == 1 and row_values * len(kernel) <= _PATCH_VALUES
            kernel = np.tile(kernel[..., 0].transpose(1, 2, 0), self._output.map.shape[1] if by_rows else 1)
            multiply, kernel = _multiply_depthwise, np.ascontiguousarray(kernel)

        def compute(rows: slice) -> Array:
            sums = multiply(self._window.slide(padded, rows, dtype), kernel)
            self._window.check_accumulator(sums, bound)
            return scale.apply(sums, bound)

        self._output.write(memory, compute, _PATCH_VALUES // row_values)


def _multiply(windows: Array, kernel: Array) -> Array:
    matrix = kernel.reshape(len(kernel), -1).T
    patches = np.ascontiguousarray(windows).reshape(-1, len(matrix))
    return np.asarray(patches @ matrix).reshape(*windows.shape[:2], -1)


def _multiply_depthwise(windows: Array, kernel: Array) -> Array:
    """The last axis of `kernel` holds the channels of one position, or of all positions in a row."""
    height, width, *taps, channels = windows.shape
    runs = windows.transpose(0, 2, 3, 1, 4).reshape(height, *taps, -1, kernel.shape[2])
    return np.asarray(np.einsum("hyxwc,yxc->hwc", runs, kernel)).reshape(height, width, channels)
