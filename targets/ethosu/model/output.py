"""The last stage of every operation: tanh or sigmoid, zero point, clamp, lookup table and store."""

from typing import Any

import numpy as np

from hilt.passes.program import Array

from .activation import sigmoid, tanh
from .feature_map import FeatureMap, as_16_bit, output_shape
from .memory import INTERNAL, Access, Memory, internal_size
from .registers import Fault, Registers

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

        limits = np.iinfo(self._range)
        self._zero_point, self._low, self._high = 0, int(limits.min), int(limits.max)
        if self._range.itemsize < 4:
            self._zero_point = as_16_bit(registers["OFM_ZERO_POINT"], self._range)
            self._low = max(self._low, as_16_bit(registers["ACTIVATION_MIN"], self._range))
            self._high = min(self._high, as_16_bit(registers["ACTIVATION_MAX"], self._range))
        function = registers.field("ACTIVATION", 0, 5)
        self._built_in = _BUILT_IN.get(function)
        if self._built_in and self.map.dtype != np.int16:
            name = self._built_in.__name__
            raise Fault(f"the model has the NPU's built-in {name} for int16 results, not {self.map.dtype}")
        self._table = None if self._built_in else self._find_table(registers, function)

    def write(self, memory: Memory, values: Array) -> None:
        """Store scaled int64 results. Overwrites `values`."""
        # Unlike a table, these come before the clamp: the LSTM in Vela's lstm.py limits its gates that way.
        if self._built_in:
            values = self._built_in(values)
        if self._zero_point:
            values += self._zero_point
        # 32-bit results saturate too: the softmax in Vela's softmax.py doubles 2**30 and relies on it.
        np.maximum(values, self._low, out=values)
        np.minimum(values, self._high, out=values)
        if self._table:
            values = self._look_up(memory, self._table, values)
        self.map.write(memory, values)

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

    def _look_up(self, memory: Memory, access: Access, values: Array) -> Array:
        table = memory.read(access)
        if not memory.written[INTERNAL][access.offset : access.offset + table.nbytes].all():
            raise Fault("it uses a lookup table that no DMA has loaded")
        position = values - np.iinfo(self._range).min
        if table.ndim == 1:
            return np.take(table, position)
        base, slope = (np.take(column, position >> 7) for column in table.T)
        interpolated = base + ((slope * (position & 127) + 64) >> 7)
        return np.asarray(np.clip(interpolated, -(1 << 15), (1 << 15) - 1))
