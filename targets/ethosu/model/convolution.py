"""NPU_OP_CONV and NPU_OP_DEPTHWISE."""

import numpy as np

from hilt.passes.program import Array

from .memory import Memory
from .output import Output
from .registers import Fault, Registers
from .scaling import rounding_of, scale, scale_of
from .weights import ChannelScales, WeightCache, WeightLayout, Weights, decode_weights, streams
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
        self._layout = WeightLayout(
            outputs=channels,
            kernel=window.kernel,
            inputs=1 if depthwise else depth,
            depthwise=depthwise,
            part_kernel_first=bool(registers.field("KERNEL_STRIDE", 2)),
            input_bits=8 * window.input.dtype.itemsize,
            sub_kernel=(sub_kernel // window.dilation[0], sub_kernel // window.dilation[1]),
            output_block=registers.size("OFM_BLK_DEPTH"),
            output_micro_block=4 if registers.npu.macs == 32 else 8,
        )
        self._cores = 1 + registers.field("PARALLEL_MODE", 0)
        self._streams = streams(registers, "WEIGHT", channels)
        self._cache = cache
        self._scales = None if registers.field("OFM_PRECISION", 8) else ChannelScales(registers, channels)
        self._global_scale = scale_of(registers, "OFM_SCALE")
        self._rounding = rounding_of(registers, "OFM_PRECISION")

    def __call__(self, memory: Memory) -> None:
        weights = self._weights(memory)
        # No partial sum exceeds the bound, in whatever order BLAS adds, so floats this wide stay exact.
        bound = weights.gain * self._window.largest_input
        dtype = np.float32 if bound <= 1 << 24 else np.float64
        multiply = _multiply_depthwise if self._layout.depthwise else _multiply
        sums = multiply(self._window.read(memory, dtype), weights.values.astype(dtype, copy=False))
        self._window.check_accumulator(sums, bound)
        if self._scales:
            self._output.write(memory, self._scales.apply(memory, sums, self._rounding))
        else:
            self._output.write(memory, scale(sums, *self._global_scale, self._rounding))

    def _weights(self, memory: Memory) -> Weights:
        key = self._layout, tuple(memory.read(access).tobytes() for access in self._streams)
        if key not in self._cache:
            self._cache[key] = decode_weights(*key, self._cores)
        return self._cache[key]


def _multiply(windows: Array, weights: Array) -> Array:
    height, width = windows.shape[:2]
    matrix = weights.reshape(-1, weights.shape[3])
    sums = np.empty((height, width, matrix.shape[1]), np.int64)
    rows = max(1, _PATCH_VALUES // (width * len(matrix)))
    for y in range(0, height, rows):
        patches = np.ascontiguousarray(windows[y : y + rows]).reshape(-1, len(matrix))
        sums[y : y + rows] = (patches @ matrix).reshape(-1, width, matrix.shape[1])
    return sums


def _multiply_depthwise(windows: Array, weights: Array) -> Array:
    return np.asarray(np.einsum("hwyxc,yxc->hwc", windows, weights[:, :, 0]), np.int64)
