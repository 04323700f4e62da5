"""The lookup tables that ACTIVATION selects. A DMA loads them all, the tanh and the sigmoid too."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from ..memory import INTERNAL, Access, Memory, loaded_table
from ..registers import Fault, Registers


@dataclass(frozen=True)
class Direct:
    """256 entries, one for each 8-bit value."""

    entry: np.dtype[Any]
    limits = None

    def access(self, number: int) -> Access:
        size = self.entry.itemsize
        return Access(INTERNAL, number * 256 * size, (256,), (size,), self.entry)

    def look_up(self, table: Array, values: Array) -> Array:
        return np.take(table, (values + (128 if self.entry.kind == "i" else 0)) & 0xFF)


@dataclass(frozen=True)
class Interpolated:
    """512 pairs of a base and a slope."""

    fraction_bits: int
    dropped_bits: int
    limits: tuple[int, int] | None = None
    """Of the argument of a function that is odd about its `middle`. They replace the clamp."""

    middle: int = 0

    def access(self, number: int) -> Access:
        return Access(INTERNAL, number * 2048, (512, 2), (4, 2), np.dtype("<i2"))

    def look_up(self, table: Array, values: Array) -> Array:
        pairs = table.astype(np.int32)[((values >> self.fraction_bits) + 256) & 511]
        fraction = values & (1 << self.fraction_bits) - 1
        exact = (pairs[..., 0] << self.fraction_bits) + pairs[..., 1] * fraction
        if self.limits:
            exact -= values < 0  # so that ties go away from the middle
        return np.asarray(((exact + (1 << self.dropped_bits >> 1)) >> self.dropped_bits) + self.middle)


_FUNCTIONS: dict[int, Direct | Interpolated] = {
    1: Direct(np.dtype("u1")),
    4: Direct(np.dtype("i1")),
    5: Direct(np.dtype("<i2")),
    7: Direct(np.dtype("<i4")),
    8: Interpolated(7, 7),
    9: Interpolated(7, 0),
    10: Interpolated(8, 8, (-0x10000, 0xFFFF)),  # tanh
    11: Interpolated(9, 10, (-0x1F000, 0x1EFFF), middle=1 << 14),  # sigmoid
}


class Table:
    def __init__(self, registers: Registers, function: int) -> None:
        if function not in _FUNCTIONS:
            raise Fault(f"ACTIVATION has the unknown function {function}")
        self.form = _FUNCTIONS[function]
        self._access = self.form.access(registers.field("ACTIVATION", 5, 3))

    def look_up(self, memory: Memory, values: Array) -> Array:
        return self.form.look_up(loaded_table(memory, self._access), values)
