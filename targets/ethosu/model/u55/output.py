"""The last stage of every operation: tanh or sigmoid, zero point, clamp, lookup table and store."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import BAND_VALUES, FeatureMap, as_16_bit, in_bands, limits_of, output_shape
from ..memory import INTERNAL, Access, Memory, internal_size, loaded_table
from ..registers import Fault, Registers
from ..requantize import Clamp
from ..window import Window
from .activation import sigmoid, tanh

_CLAMP_ONLY = 0
_BUILT_IN = {3: tanh, 4: sigmoid}
_TABLES = range(16, 24)
_TABLE_AREA, _TABLE_SLOT = 2048, 256
_FORCED_RANGES = {2: "u1", 3: "i1", 5: "i2"}


class Output:
    def __init__(self, registers: Registers) -> None:
        self.map = FeatureMap(registers, "OFM", output_shape(registers))
        forced = registers.field("ACTIVATION", 12, 3)
        if forced and forced not in _FORCED_RANGES:
            raise Fault(f"ACTIVATION has the unknown clip range {forced}")
        self._range: np.dtype[Any] = np.dtype(_FORCED_RANGES[forced]) if forced else self.map.dtype

        self._zero_point = 0
        self._low, self._high = limits_of(self._range)
        if self._range.itemsize < 4:
            self._zero_point = as_16_bit(registers["OFM_ZERO_POINT"], self._range)
            bounds = [as_16_bit(registers[f"ACTIVATION_{end}"], self._range) for end in ("MIN", "MAX")]
            self._low, self._high = (min(max(bound, self._low), self._high) for bound in bounds)
        function = registers.field("ACTIVATION", 0, 5)
        self._built_in = _BUILT_IN.get(function)
        if self._built_in and self.map.dtype != np.int16:
            name = self._built_in.__name__
            raise Fault(f"the model has the NPU's built-in {name} for int16 results, not {self.map.dtype}")
        self._table = None if self._built_in else self._find_table(registers, function)
        self.clamp = None if self._built_in else Clamp(self._zero_point, self._low, self._high, self._range)
        """What a caller of `write` may apply itself."""

        self._limits = np.int64(self._low), np.int64(self._high)

    def keeps(self, window: Window) -> bool:
        """Whether it would store each value of that input as it was."""
        dtype = window.input.dtype
        is_plain = self._table is None and self.map.dtype == dtype
        return is_plain and self.clamp == Clamp(window.zero_point, *limits_of(dtype), dtype)

    def write(
        self,
        memory: Memory,
        compute: Callable[[slice], Array],
        most_rows: int = BAND_VALUES,
        *,
        is_clamped: bool = False,
    ) -> None:
        """Store what `compute` gives for each band of rows: whole numbers, in an array to overwrite."""
        table = loaded_table(memory, self._table) if self._table else None

        def finish(rows: slice) -> Array:
            values = compute(rows) if is_clamped else self._activate(compute(rows))
            return values if table is None else self._look_up(table, values)

        self.map.write(memory, in_bands(self.map.shape, self.map.dtype, finish, most_rows))

    def _activate(self, values: Array) -> Array:
        # Unlike a table, these come before the clamp: the LSTM in Vela's lstm.py limits its gates that way.
        if self._built_in:
            values = self._built_in(values.astype(np.int64))
        if self._zero_point:
            values += self._zero_point
        # 32-bit results saturate too: the softmax in Vela's softmax.py doubles 2**30 and relies on it.
        return values.clip(*self._limits, out=values)

    def _find_table(self, registers: Registers, function: int) -> Access | None:
        if function == _CLAMP_ONLY:
            return None
        if function not in _TABLES:
            raise Fault(f"ACTIVATION has the unknown function {function}")
        start = internal_size(registers.npu) - _TABLE_AREA + _TABLES.index(function) * _TABLE_SLOT
        result = self.map.dtype
        if self._range.itemsize == 1 and result.itemsize in (1, 4):
            return Access(INTERNAL, start, (256,), (result.itemsize,), result)
        if self._range == result == np.int16:
            return Access(INTERNAL, start, (512, 2), (4, 2), result)
        raise Fault(f"the model lacks tables from {self._range} to {result}")

    def _look_up(self, table: Array, values: Array) -> Array:
        position = values.astype(np.int64) - limits_of(self._range)[0]
        if table.ndim == 1:
            return np.take(table, position)
        base, slope = (np.take(column, position >> 7) for column in table.T)
        interpolated = base + ((slope * (position & 127) + 64) >> 7)
        return np.asarray(np.clip(interpolated, -(1 << 15), (1 << 15) - 1))
