"""The accumulators of a convolution or pool. Vela splits a long sum into steps, which share them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import BAND_VALUES, in_bands, output_shape, require_size
from ..memory import Memory
from ..registers import Fault, Registers
from ..requantize import Clamp, Requantizer
from ..scaling import Scale
from .output import Output
from .scales import ScaleRegister, channel_scales
from .state import State
from .storage import input_map

_BITS = {0: 32, 1: 48}
_RESET, _KEEP, _FROM_IFM2 = 0, 1, 2


class Accumulator:
    def __init__(self, registers: Registers, state: State) -> None:
        self.shape, self._state = output_shape(registers), state
        require_size("OFM", self.shape)
        width, self._start = registers.field("ACC_FORMAT", 0, 2), registers.field("ACC_FORMAT", 4, 2)
        if width not in _BITS or self._start > _FROM_IFM2:
            raise Fault(f"ACC_FORMAT has the unknown format {width} or input {self._start}")
        self._bits = _BITS[width]
        self._ifm2 = input_map(registers, "IFM2", self.shape, 8) if self._start == _FROM_IFM2 else None
        if self._ifm2 and self._ifm2.dtype != (np.int32 if self._bits == 32 else np.int64):
            raise Fault(f"its {self._bits}-bit accumulators cannot start from {self._ifm2.dtype.name} data")

        self._output = None if registers.field("ACC_FORMAT", 6) else Output(registers, state)
        block = tuple(registers.size(f"OFM_BLK_{axis}") for axis in ("HEIGHT", "WIDTH", "DEPTH"))
        if (self._start == _KEEP or not self._output) and np.greater(self.shape, block).any():
            raise Fault(f"it keeps accumulators for {self.shape} values, but they hold one block of {block}")
        self.register = ScaleRegister.read(registers, "OFM_SCALE")
        is_per_channel = self._output and not registers.field("OFM_PRECISION", 8)
        self._scales = channel_scales(registers, self.shape[2], self._bits) if is_per_channel else None

    @property
    def scales_by_one(self) -> bool:
        return not self._output or (not self._scales and self.register.is_one)

    def run(
        self,
        memory: Memory,
        compute: Callable[[slice], Array],
        bound: int,
        most_rows: int = BAND_VALUES,
        combine: Callable[[Array, Array], Any] = np.add,
        scale_for: Callable[[slice], Scale] | None = None,
        requantizer: Callable[[Scale, Clamp | None], Requantizer | None] | None = None,
    ) -> None:
        """`compute` gives this step's share for a band of rows, of a magnitude up to `bound`."""
        start, self._state.accumulators = self._start_values(memory), None
        half = 1 << (self._bits - 1)
        bound += 0 if start is None else half

        def sums(rows: slice) -> Array:
            if start is None:
                return compute(rows)
            return np.asarray(combine(start[rows], compute(rows).astype(np.int64)))

        if not self._output:
            self._state.accumulators = self._wrapped(in_bands(self.shape, np.int64, sums, most_rows))
            return
        own = self._scales.read(memory) if self._scales else self.register.scale
        widest = bound + own.largest_bias
        never_wraps = widest < half and widest * own.largest_factor < 1 << 30  # here, or in the output
        is_plain = never_wraps and start is None
        if requantizer and is_plain and (requantize := requantizer(own, self._output.clamp)):
            self._output.write(memory, lambda rows: requantize(compute(rows)), most_rows, is_clamped=True)
            return

        def scaled(rows: slice) -> Array:
            scale, values = scale_for(rows) if scale_for else own, sums(rows)
            if bound + scale.largest_bias < half:
                return scale.apply(values, bound)
            return scale.apply(self._wrapped(values.astype(np.int64) + scale.bias) - scale.bias)

        self._output.write(memory, scaled, most_rows)

    def _start_values(self, memory: Memory) -> Array | None:
        if self._ifm2:
            return self._wrapped(self._ifm2.read(memory))
        if self._start == _RESET:
            return None
        kept = self._state.accumulators
        if kept is None or np.greater(self.shape, kept.shape).any():
            left = "none" if kept is None else f"those of {kept.shape}"
            raise Fault(
                f"it goes on with the accumulators of {self.shape} values, and the step before left {left}"
            )
        return kept[tuple(map(slice, self.shape))]

    def _wrapped(self, values: Array) -> Array:
        spare = 64 - self._bits
        return values.astype(np.int64) << spare >> spare
