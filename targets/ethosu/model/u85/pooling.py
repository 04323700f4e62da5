"""NPU_OP_POOL. Vela also reduces, copies, rescales and transposes with it."""

from enum import IntEnum
from functools import partial

import numpy as np

from hilt.passes.base.program import Array

from ..core import Operation
from ..memory import Memory
from ..registers import Fault, Registers
from ..scaling import Scale
from .accumulator import Accumulator
from .state import State
from .storage import input_window


class Mode(IntEnum):
    MAX = 0
    AVERAGE = 1
    REDUCE_SUM = 2
    SUM = 3
    NONE = 4
    MIN = 5
    ARGMAX_X = 6
    ARGMAX_Y = 7


_LEAST, _GREATEST = -(1 << 31), (1 << 31) - 1


def pooling(registers: Registers, state: State, mode: int) -> Operation:
    if mode > max(Mode):
        raise Fault(f"the pooling mode {mode} is unknown")
    accumulator = Accumulator(registers, state)
    match Mode(mode):
        case Mode.NONE:
            return partial(_pass_on, accumulator)
        case Mode.MAX | Mode.MIN:
            return _Extreme(registers, accumulator, Mode(mode))
        case Mode.ARGMAX_X | Mode.ARGMAX_Y:
            return _ArgMax(registers, accumulator, axis=int(mode == Mode.ARGMAX_X))
        case _:
            return _Sum(registers, accumulator, Mode(mode))


def _pass_on(accumulator: Accumulator, memory: Memory) -> None:
    """Only what the accumulators start from. That is how 32-bit and 64-bit data are moved."""
    accumulator.run(
        memory, lambda rows: np.zeros((rows.stop - rows.start, *accumulator.shape[1:]), np.int64), 0
    )


class _Extreme:
    def __init__(self, registers: Registers, accumulator: Accumulator, mode: Mode) -> None:
        self._accumulator, self._window = accumulator, input_window(registers, accumulator.shape[2], widest=4)
        self._choose: np.ufunc = np.maximum if mode == Mode.MAX else np.minimum
        self._padding = _LEAST if mode == Mode.MAX else _GREATEST

    def __call__(self, memory: Memory) -> None:
        padded = self._window.read(memory, self._padding)

        def compute(rows: slice) -> Array:
            return np.asarray(
                self._choose.reduce(self._window.slide(padded, rows, np.int32), (2, 3)), np.int64
            )

        bound = -_LEAST if self._window.is_padded else self._window.largest_input
        self._accumulator.run(memory, compute, bound, combine=self._choose)


class _ArgMax:
    """Each accumulator holds the first greatest value in its low 16 bits, and above them its place."""

    def __init__(self, registers: Registers, accumulator: Accumulator, axis: int) -> None:
        self._accumulator, self._window = accumulator, input_window(registers, accumulator.shape[2], widest=2)
        self._axis = axis

    def __call__(self, memory: Memory) -> None:
        padded = self._window.read(memory, _LEAST)

        def compute(rows: slice) -> Array:
            windows = self._window.slide(padded, rows, np.int32)
            taps = windows.reshape(*windows.shape[:2], -1, windows.shape[4])
            places = np.divmod(taps.argmax(axis=2), self._window.kernel[1])[self._axis]
            return np.asarray(taps.max(axis=2) & 0xFFFF | places << 16)

        def keep_first(old: Array, new: Array) -> Array:
            return np.where(new.astype(np.int16) > old.astype(np.int16), new, old)

        self._accumulator.run(memory, compute, 1 << 33, combine=keep_first)


class _Sum:
    def __init__(self, registers: Registers, accumulator: Accumulator, mode: Mode) -> None:
        self._accumulator, self._mode, depth = accumulator, mode, accumulator.shape[2]
        if mode == Mode.REDUCE_SUM:
            if depth != 1:
                raise Fault(f"a sum over channels has one output channel, not {depth}")
            depth = registers.size("IFM_DEPTH")
        self._window = input_window(registers, depth, widest=4 if mode == Mode.REDUCE_SUM else 2)
        if mode == Mode.AVERAGE:
            if not accumulator.scales_by_one:
                raise Fault("the model lacks an average pool with a scale of its own")
            self._counts = self._window.counts(0), self._window.counts(1)
            if not all(counts.all() for counts in self._counts):
                raise Fault("an average pool's window lies wholly in the padding")

    def __call__(self, memory: Memory) -> None:
        window, padded = self._window, self._window.read(memory)
        is_over_channels = self._mode == Mode.REDUCE_SUM

        def compute(rows: slice) -> Array:
            windows = window.slide(padded, rows, np.int64)
            sums: Array = windows[:, :, 0, 0] if window.kernel == (1, 1) else windows.sum(axis=(2, 3))
            return sums.sum(axis=2, keepdims=True) if is_over_channels else sums

        terms = window.kernel[0] * window.kernel[1] * (padded.shape[2] if is_over_channels else 1)
        scale_for = self._reciprocals if self._mode == Mode.AVERAGE else None
        self._accumulator.run(memory, compute, terms * window.largest_input, scale_for=scale_for)

    def _reciprocals(self, rows: slice) -> Scale:
        """Of the number of values outside the padding, each a little too large so that ties go outwards."""
        counts = self._counts[0][rows, None, None] * self._counts[1][:, None]
        bits = np.frexp(counts - 1)[1].astype(np.int64)
        return self._accumulator.register.rounding_like(((1 << 30) + 1 << bits) // counts, 30 + bits)
