"""NPU_OP_RESIZE."""

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import input_zero_point
from ..memory import Memory
from ..registers import Fault, Registers, signed
from .output import Output
from .scales import ScaleRegister
from .state import State
from .storage import input_map

_BILINEAR, _REPLICATE, _NEAREST = 0, 1, 2
_FRACTION_BITS = 16


class _Axis:
    """Each output position lies between two of the input, and takes so many parts of each."""

    def __init__(self, registers: Registers, name: str, mode: int, inputs: int, outputs: int) -> None:
        parts = registers.field(f"RESIZE_{name}_SCALE_N_M1", 0, 11) + 1
        step = registers.field(f"RESIZE_{name}_STEP", 32, 4) * parts + registers.field(
            f"RESIZE_{name}_STEP", 0, 11
        )
        before, beyond = np.divmod(
            np.arange(outputs) * step + signed(registers[f"RESIZE_{name}_OFFSET"], 12), parts
        )
        if mode == _BILINEAR:
            taps = [(before, parts - beyond), (before + 1, beyond)]
        else:
            taps = [(before + (mode == _NEAREST) * (2 * beyond >= parts), np.ones(outputs, np.int64))]
        self.taps = [(places.clip(0, inputs - 1), weights) for places, weights in taps]


class Resize:
    def __init__(self, registers: Registers, state: State, mode: int) -> None:
        if mode > _NEAREST:
            raise Fault(f"the resize mode {mode} is unknown")
        self._output = Output(registers, state)
        height, width, depth = self._output.shape
        # The kernel's registers hold the input's size.
        shape = registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH"), depth
        self._input, self._zero_point = (
            input_map(registers, "IFM", shape, 2),
            input_zero_point(registers, "IFM"),
        )
        self._y, self._x = (
            _Axis(registers, "Y", mode, shape[0], height),
            _Axis(registers, "X", mode, shape[1], width),
        )
        self._scale = ScaleRegister.read(registers, "OFM_SCALE").shift_only

    def __call__(self, memory: Memory) -> None:
        values = self._input.read(memory).astype(np.int32) - self._zero_point

        def compute(rows: slice) -> Array:
            band = np.sum(
                [values[ys[rows]] * weights[rows, None, None] for ys, weights in self._y.taps], axis=0
            )
            sums = np.sum([band[:, xs] * weights[:, None] for xs, weights in self._x.taps], axis=0)
            return self._scale.apply(sums << _FRACTION_BITS)

        self._output.write(memory, compute)
