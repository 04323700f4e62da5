"""NPU_OP_ELEMENTWISE. It may take the output of the operation before it from a chain."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import FeatureMap, Shape, element_type, input_zero_point
from ..memory import Memory
from ..registers import Fault, Registers, signed
from ..scaling import shifted_right
from .output import Output
from .scales import ScaleRegister
from .state import State
from .storage import Storage, chain_buffer, storage_of


class Mode(IntEnum):
    MUL = 0
    ADD = 1
    SUB = 2
    MIN = 3
    MAX = 4
    LRELU = 5
    ABS = 6
    CLZ = 7
    SHR = 8
    SHL = 9
    LSR = 10
    DIV = 11
    CMP_EQ = 16
    CMP_NE = 17
    CMP_GE = 18
    CMP_GT = 19
    AND = 33
    OR = 34
    XOR = 35
    NOT = 36
    AND_NOT = 42


def _divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise Fault("it divides by zero, for which the result is not defined")
    return np.asarray(np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b))


def _all_ones_where(test: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    return lambda a, b: -test(a, b).astype(np.int64)


_FUNCTIONS: dict[Mode, Callable[..., Any]] = {
    Mode.MUL: np.multiply,
    Mode.ADD: np.add,
    Mode.SUB: np.subtract,
    Mode.MIN: np.minimum,
    Mode.MAX: np.maximum,
    Mode.ABS: np.abs,
    Mode.CLZ: lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
    Mode.DIV: _divide,
    Mode.CMP_EQ: _all_ones_where(np.equal),
    Mode.CMP_NE: _all_ones_where(np.not_equal),
    Mode.CMP_GE: _all_ones_where(np.greater_equal),
    Mode.CMP_GT: _all_ones_where(np.greater),
    Mode.AND: np.bitwise_and,
    Mode.OR: np.bitwise_or,
    Mode.XOR: np.bitwise_xor,
    Mode.NOT: np.invert,
    Mode.AND_NOT: lambda a, b: a & ~b,
}
_UNARY = (Mode.LRELU, Mode.ABS, Mode.CLZ, Mode.NOT)
_SCALAR = 8


class _Operand:
    def __init__(self, registers: Registers, state: State, name: str, shape: Shape) -> None:
        self._name, self._state, self._shape = name, state, shape
        self.dtype = element_type(registers, name)
        if self.dtype.itemsize == 8:
            raise Fault(f"its {name} holds {self.dtype.name} data, which this operation cannot take")
        self._zero_point = input_zero_point(registers, name)
        self._scalar = np.full((1, 1, 1), signed(registers["OP_SCALAR"], 32))
        self._map = self._buffer = None
        flags, storage = registers.field(f"{name}_BROADCAST", 0, 4), storage_of(registers, name)
        if flags > _SCALAR or (flags == _SCALAR) != (storage == Storage.NONE):
            raise Fault(f"{name}_BROADCAST has the mode {flags}, which does not fit its storage")
        if storage == Storage.CHAIN:
            self._buffer = chain_buffer(registers, name)
            if flags:
                raise Fault(f"it broadcasts its {name} from a chain")
        elif storage == Storage.TILES:
            height, width, depth = (1 if flags >> axis & 1 else size for axis, size in enumerate(shape))
            self._map = FeatureMap(registers, name, (height, width, depth))

    def read(self, memory: Memory) -> Array:
        if self._buffer is None:
            return self._map.read(memory) if self._map else self._scalar
        values = self._state.chain.get(self._buffer)
        if values is None:
            raise Fault(f"it reads buffer {self._buffer} of a chain, which no operation of that chain wrote")
        if (values.size, values.itemsize) != (math.prod(self._shape), self.dtype.itemsize):
            held = f"{values.dtype.name}{list(values.shape)}"
            raise Fault(
                f"its {self._name} is {self.dtype.name}{list(self._shape)}, but the chain holds {held}"
            )
        return values.view(self.dtype).reshape(self._shape)

    def widen(self, stored: Array, rows: slice) -> Array:
        """What these output rows take of the values from `read`, less the zero point."""
        values = (stored[rows] if len(stored) > 1 else stored).astype(np.int64)
        if self._zero_point:
            values -= self._zero_point
        return values


class Elementwise:
    def __init__(self, registers: Registers, state: State, mode: int) -> None:
        if mode not in set(Mode):
            raise Fault(f"the elementwise mode {mode} is unknown")
        if registers["IFM_UPSCALE"] or not registers.field("OFM_PRECISION", 8):
            raise Fault("the model lacks upscaling and scales by channel for elementwise operations")
        self._mode, self._output = Mode(mode), Output(registers, state)
        names = ["IFM"] if mode in _UNARY else ["IFM", "IFM2"]
        self._operands = [_Operand(registers, state, name, self._output.shape) for name in names]
        dtype = self._operands[0].dtype
        self._bits = 8 * dtype.itemsize

        self._scales = [ScaleRegister.read(registers, f"{name}_SCALE") for name in ("IFM", "IFM2")]
        if mode in (Mode.MUL, Mode.DIV) or not (self._bits == 8 or dtype == np.int16):
            self._scales = [ScaleRegister(1, 0, each.rounding, each.first_bit) for each in self._scales]
        self._output_scale = ScaleRegister.read(registers, "OFM_SCALE")
        if mode == Mode.MUL and self._bits == 32:
            self._output_scale = self._output_scale.shift_only

    def __call__(self, memory: Memory) -> None:
        stored = [(operand, operand.read(memory)) for operand in self._operands]
        self._output.write(
            memory, lambda rows: self._compute([operand.widen(values, rows) for operand, values in stored])
        )

    def _compute(self, operands: list[Array]) -> Array:
        if self._mode == Mode.LRELU:
            (a,), (above, below) = operands, self._scales
            return self._output_scale.apply(np.where(a < 0, below.apply(a.copy()), above.apply(a.copy())))
        scaled = [scale.apply(values) for scale, values in zip(self._scales, operands, strict=False)]
        if self._mode in _FUNCTIONS:
            return self._output_scale.apply(_FUNCTIONS[self._mode](*scaled))
        return self._shift(*scaled)

    def _shift(self, values: Array, counts: Array) -> Array:
        if (wrong := counts[(counts < 0) | (counts > 31)]).size:
            raise Fault(f"it shifts by {wrong[0]} bits; the result is only defined for 0 to 31")
        if self._mode == Mode.SHR:
            return shifted_right(values, counts, self._output_scale.rounding, self._output_scale.first_bit)
        if self._mode == Mode.LSR:
            return np.asarray((values & (1 << self._bits) - 1) >> counts)
        return np.asarray(values << counts).astype(np.int32)
