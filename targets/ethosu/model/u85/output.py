"""The last stage of every operation: zero point, clamp, table, and a store that may transpose or reverse."""

from collections.abc import Callable

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import (
    BAND_VALUES,
    FeatureMap,
    as_16_bit,
    element_type,
    in_bands,
    output_shape,
    require_size,
)
from ..memory import Memory
from ..registers import Fault, Registers
from ..requantize import Clamp
from .state import State
from .storage import Storage, chain_buffer, storage_of
from .tables import Table

_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}


class Output:
    def __init__(self, registers: Registers, state: State) -> None:
        self.shape, self._dtype, self._state = output_shape(registers), element_type(registers, "OFM"), state
        require_size("OFM", self.shape)
        self._zero_point, low, high = (
            as_16_bit(registers[name], self._dtype)
            for name in ("OFM_ZERO_POINT", "ACTIVATION_MIN", "ACTIVATION_MAX")
        )
        function = registers.field("ACTIVATION", 0, 5)
        self._table = Table(registers, function) if function else None
        self._limits = None if registers.field("ACTIVATION", 12) else (low, high)
        if self._table and self._table.form.limits:
            self._limits = self._table.form.limits
        is_plain = self._limits and not self._table
        self.clamp = Clamp(self._zero_point, low, high, self._dtype) if is_plain else None
        """What a caller of `write` may apply itself."""

        self._reverse, transpose = (registers.field("OFM_PRECISION", *field) for field in ((9, 2), (11, 3)))
        if transpose not in _TRANSPOSES:
            raise Fault(f"OFM_PRECISION has the unknown transpose {transpose}")
        storage, self._axes = storage_of(registers, "OFM"), _TRANSPOSES[transpose]
        if bool(self._reverse) + bool(transpose) + (storage == Storage.CHAIN) > 1:
            raise Fault("an output can be reversed, transposed or chained, but only one of these")
        height, width, depth = (self.shape[axis] for axis in self._axes)
        self._map = FeatureMap(registers, "OFM", (height, width, depth)) if storage == Storage.TILES else None
        self._buffer = chain_buffer(registers, "OFM") if storage == Storage.CHAIN else None

    def write(
        self,
        memory: Memory,
        compute: Callable[[slice], Array],
        most_rows: int = BAND_VALUES,
        *,
        is_clamped: bool = False,
    ) -> None:
        """Store what `compute` gives for each band of rows: whole numbers, in an array to overwrite."""
        finish = compute if is_clamped else lambda rows: self._activate(memory, compute(rows))
        results = in_bands(self.shape, self._dtype, finish, most_rows)
        if results.size == 1:
            self._state.condition = bool(results.item() & 1)
        if self._buffer is not None:
            self._state.chain[self._buffer] = results
            return
        self._state.chain.clear()
        if self._map:
            turned = np.flip(results, self._reverse - 1) if self._reverse else results.transpose(self._axes)
            self._map.write(memory, np.ascontiguousarray(turned))

    def _activate(self, memory: Memory, values: Array) -> Array:
        values = values.astype(np.int64, copy=False)
        if self._dtype.itemsize == 8:
            return values
        values = values.astype(np.int32)
        if self._zero_point:
            values += self._zero_point
        if self._limits:
            values.clip(*self._limits, out=values)
        return self._table.look_up(memory, values) if self._table else values
