"""NPU_OP_POOL: maximum, average, and the sum over channels. Vela also copies and rescales with it."""

from functools import partial

import numpy as np

from hilt.passes.base.program import Array

from ..memory import Memory
from ..registers import Fault, Registers
from ..scaling import Scale, uniform_scale
from ..window import Window
from .accumulator import Accumulator
from .channel_scales import channel_scales
from .output import Output
from .scale_registers import rounding_of, scale_of

_MAX, _AVERAGE, _REDUCE_SUM = 0, 1, 2
_BELOW_ANY_INPUT = -(1 << 31)


class Pooling:
    def __init__(self, registers: Registers, mode: int) -> None:
        if mode > _REDUCE_SUM:
            raise Fault(f"the pooling mode {mode} is unknown")
        self._mode, self._accumulator = mode, Accumulator(registers)
        self._output = Output(registers)
        channels = self._output.map.shape[2]
        if mode == _REDUCE_SUM and channels != 1:
            raise Fault(f"a sum over channels has one output channel, not {channels}")
        self._window = Window(registers, registers.size("IFM_DEPTH") if mode == _REDUCE_SUM else channels)
        if mode != _REDUCE_SUM and self._window.input.dtype.itemsize > 2:
            raise Fault("the NPU cannot pool 32-bit data")

        rounding = rounding_of(registers, "OFM_PRECISION")
        is_global = registers.field("OFM_PRECISION", 8)
        multiplier, shift = scale_of(registers, "OFM_SCALE") if is_global else (1, 0)
        self._global_scale = uniform_scale(multiplier, shift, rounding)
        # The divisor of a padded average varies with the position, so the NPU works it out.
        has_counts = mode == _AVERAGE and self._window.is_padded
        self._counts = (self._window.counts(0), self._window.counts(1)) if has_counts else None
        is_scaled = mode != _MAX and self._counts is None
        if not is_scaled and multiplier != 1 << shift:
            raise Fault("the model lacks OFM_SCALE for maximum pools and padded average pools")
        if self._counts and not all(counts.all() for counts in self._counts):
            raise Fault("an average pool's window lies wholly in the padding")
        self._scales = channel_scales(registers, channels) if is_scaled and not is_global else None
        is_plain = mode == _AVERAGE and self._window.is_one_value and not self._scales
        self._is_copy = (
            is_plain
            and self._output.keeps(self._window)
            and self._global_scale.keeps(self._window.largest_input)
        )
        if self._is_copy:
            self._accumulator.check(np.zeros(1), 0)

    def __call__(self, memory: Memory) -> None:
        if self._is_copy:
            self._output.map.write(memory, self._window.input.read(memory))
        elif self._mode == _MAX:
            padded = self._window.read(memory, _BELOW_ANY_INPUT)
            self._output.write(memory, partial(self._maximum, padded))
        else:
            padded = self._window.read(memory)
            scale = self._scales.read(memory) if self._scales else self._global_scale
            self._output.write(memory, partial(self._average, padded, scale))

    def _maximum(self, padded: Array, rows: slice) -> Array:
        return np.asarray(self._window.slide(padded, rows, np.int32).max(axis=(2, 3)), np.int64)

    def _average(self, padded: Array, scale: Scale, rows: slice) -> Array:
        windows = self._window.slide(padded, rows, np.int64)
        sums: Array = windows[:, :, 0, 0] if self._window.kernel == (1, 1) else windows.sum(axis=(2, 3))
        if self._mode == _REDUCE_SUM:
            sums = sums.sum(axis=2, keepdims=True)
        bound = windows.size // sums.size * self._window.largest_input
        self._accumulator.check(sums, bound)
        if self._counts is None:
            return scale.apply(sums, bound)
        counts = self._counts[0][rows, None, None] * self._counts[1][:, None]
        return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
