"""NPU_OP_POOL: maximum, average, and the sum over channels. Vela also copies and rescales with it."""

import numpy as np

from hilt.passes.program import Array

from .memory import Memory
from .output import Output
from .registers import Fault, Registers
from .scaling import rounding_of, scale, scale_of
from .weights import ChannelScales
from .window import Window

_MAX, _AVERAGE, _REDUCE_SUM = 0, 1, 2
_BELOW_ANY_INPUT = -(1 << 32)


class Pooling:
    def __init__(self, registers: Registers, mode: int) -> None:
        if mode > _REDUCE_SUM:
            raise Fault(f"the pooling mode {mode} is unknown")
        self._mode = mode
        self._output = Output(registers)
        channels = self._output.map.shape[2]
        if mode == _REDUCE_SUM and channels != 1:
            raise Fault(f"a sum over channels has one output channel, not {channels}")
        self._window = Window(registers, registers.size("IFM_DEPTH") if mode == _REDUCE_SUM else channels)
        if mode != _REDUCE_SUM and self._window.input.dtype.itemsize > 2:
            raise Fault("the NPU cannot pool 32-bit data")

        self._rounding = rounding_of(registers, "OFM_PRECISION")
        is_global = registers.field("OFM_PRECISION", 8)
        self._global_scale = multiplier, shift = scale_of(registers, "OFM_SCALE") if is_global else (1, 0)
        # The divisor of a padded average varies with the position, so the NPU works it out.
        self._counts = self._window.counts() if mode == _AVERAGE and self._window.is_padded else None
        self._is_scaled = mode != _MAX and self._counts is None
        if not self._is_scaled and multiplier != 1 << shift:
            raise Fault("the model lacks OFM_SCALE for maximum pools and padded average pools")
        if self._counts is not None and not self._counts.all():
            raise Fault("an average pool's window lies wholly in the padding")
        self._scales = ChannelScales(registers, channels) if self._is_scaled and not is_global else None

    def __call__(self, memory: Memory) -> None:
        if self._mode == _MAX:
            values = self._window.read(memory, np.int64, _BELOW_ANY_INPUT).max(axis=(2, 3))
        else:
            values = self._divide(memory, self._sum(memory))
        self._output.write(memory, values)

    def _sum(self, memory: Memory) -> Array:
        windows = self._window.read(memory, np.int64)
        sums: Array = windows.sum(axis=(2, 3))
        if self._mode == _REDUCE_SUM:
            sums = sums.sum(axis=2, keepdims=True)
        self._window.check_accumulator(sums, windows.size // sums.size * self._window.largest_input)
        return sums

    def _divide(self, memory: Memory, sums: Array) -> Array:
        if self._counts is not None:
            return np.asarray(np.sign(sums) * ((np.abs(sums) + self._counts // 2) // self._counts))
        if self._scales:
            return self._scales.apply(memory, sums, self._rounding)
        return scale(sums, *self._global_scale, self._rounding)
