"""NPU_OP_ELEMENTWISE."""

from enum import IntEnum

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import FeatureMap, Shape, as_16_bit, element_type, input_zero_point
from ..memory import Memory
from ..registers import Fault, Registers
from ..scaling import shifted_right, uniform_scale
from .output import Output
from .scale_registers import rounding_of, scale_of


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


_UNARY = (Mode.LRELU, Mode.ABS, Mode.CLZ)
_SCALE_BOTH, _SCALE_A, _SCALE_B = 0, 1, 2


class _Operand:
    def __init__(self, registers: Registers, name: str, shape: Shape) -> None:
        self._zero_point = input_zero_point(registers, name)
        self._scalar = np.full((1, 1, 1), as_16_bit(registers["IFM2_SCALAR"], element_type(registers, name)))
        self._map = None
        flags = registers["IFM2_BROADCAST"] if name == "IFM2" else 0
        if not flags & 0x80:
            height, width, depth = (1 if flags >> axis & 1 else size for axis, size in enumerate(shape))
            self._map = FeatureMap(registers, name, (height, width, depth))

    def read(self, memory: Memory) -> Array:
        return self._map.read(memory) if self._map else self._scalar

    def widen(self, stored: Array, rows: slice) -> Array:
        """What these output rows take of the values from `read`, less the zero point."""
        values = (stored[rows] if len(stored) > 1 else stored).astype(np.int64)
        if self._zero_point:
            values -= self._zero_point
        return values


class Elementwise:
    def __init__(self, registers: Registers, mode: int) -> None:
        if mode > max(Mode):
            raise Fault(f"the elementwise mode {mode} is unknown")
        if registers["IFM_UPSCALE"]:
            raise Fault("the model lacks upscaling for elementwise operations")
        self._mode = Mode(mode)
        self._output = Output(registers)
        names = ["IFM"] if mode in _UNARY else ["IFM", "IFM2"]
        if registers.field("IFM2_BROADCAST", 6):
            names.reverse()
        self._operands = [_Operand(registers, name, self._output.map.shape) for name in names]
        self._input_bits = 8 * element_type(registers, "IFM").itemsize

        self._rounding = rounding_of(registers, "OFM_PRECISION")
        multiplier, shift = (
            scale_of(registers, "OFM_SCALE") if registers.field("OFM_PRECISION", 8) else (1, 0)
        )
        self._output_scale = uniform_scale(1 if self._input_bits == 32 else multiplier, shift, self._rounding)

        self._operand_scaling = registers.field("IFM_PRECISION", 8, 2)
        if self._operand_scaling > _SCALE_B:
            raise Fault(f"IFM_PRECISION has the unknown scale mode {self._operand_scaling}")
        self._operand_rounding = rounding_of(registers, "IFM_PRECISION")
        self._scale_a = scale_of(registers, "OPA_SCALE")
        self._multiplier_b = registers.field("OPB_SCALE", 0, 16)

    def __call__(self, memory: Memory) -> None:
        stored = [(operand, operand.read(memory)) for operand in self._operands]
        self._output.write(
            memory, lambda rows: self._compute(*(operand.widen(values, rows) for operand, values in stored))
        )

    def _compute(self, a: Array, b: Array | None = None) -> Array:
        if b is None:
            return self._unary(a)
        match self._mode:
            case Mode.MUL:
                return self._scale(a * b)
            case Mode.ADD | Mode.SUB:
                a, b = self._align(a, b)
                return self._scale(a + b if self._mode == Mode.ADD else a - b)
            case Mode.MIN:
                return np.asarray(np.minimum(a, b))
            case Mode.MAX:
                return np.asarray(np.maximum(a, b))
            case Mode.SHR:
                return shifted_right(a, _shift_counts(b, 63), self._rounding)
            case _:
                return np.asarray(a << _shift_counts(b, 31)).astype(np.int32).astype(np.int64)

    def _unary(self, a: Array) -> Array:
        if self._mode == Mode.LRELU:
            return np.where(a < 0, self._scale(a.copy()), a)
        if self._mode == Mode.ABS:
            return self._scale(np.abs(a))
        _, bit_length = np.frexp(a & 0xFFFFFFFF)
        return np.asarray(32 - bit_length, np.int64)

    def _scale(self, values: Array) -> Array:
        return self._output_scale.apply(values)

    def _align(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Bring the operands of a sum or difference to one scale."""
        if self._input_bits == 32:
            return a, b
        multiplier, shift = self._scale_a
        if self._operand_scaling == _SCALE_BOTH:
            return a * (multiplier & 0xFFFF), b * self._multiplier_b
        headroom = 20 if self._input_bits == 8 else 15
        chosen, other = (a, b) if self._operand_scaling == _SCALE_A else (b, a)
        chosen = uniform_scale(multiplier, shift + headroom, self._operand_rounding).apply(chosen << headroom)
        other = other << (headroom - 1)
        return (chosen, other) if self._operand_scaling == _SCALE_A else (other, chosen)


def _shift_counts(counts: Array, most: int) -> Array:
    wrong = counts[(counts < 0) | (counts > most)]
    if wrong.size:
        raise Fault(f"it shifts by {wrong[0]} bits; the result is only defined for 0 to {most}")
    return counts
