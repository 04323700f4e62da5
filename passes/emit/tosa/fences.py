"""Keep Vela from folding a copy into its neighbour where it then loses track of offsets or shapes.

Vela 5.2 lets an operator read a SLICE's input in place, write into a CONCAT or PAD in place, and drops a
RESHAPE. With a RESCALE beside these, or with a batch, the stream that it emits reads or writes the wrong
part. A fence is an operator that changes no value and stands between the two. It costs one copy at most.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import BOOL, INT8, INT32, DType

from .emulation import EmulatingOps
from .tensor import Tensor
from .writer import Writer

_ASSEMBLING = {"CONCAT", "PAD", "TILE"}
_CONVOLUTIONS = {"CONV2D", "DEPTHWISE_CONV2D"}
_BINARY = {"ADD", "MAXIMUM", "MINIMUM", "MUL", "SUB"}
_ALIASES = {"IDENTITY", "RESHAPE"}
# Where Vela's estimates break even for rows of 64 values or more. Shorter rows gain sooner.
_REPEATS_WORTH_A_COPY = 16


class FencedOps(EmulatingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._makers: dict[str, str] = {}
        self._read: set[str] = set()
        self._reshaped: set[str] = set()

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        self._read |= {x.name for x in tensors if x.data is None}
        # Vela widens one side of a two-sided broadcast with a copy of its own.
        copies = op in _BINARY and all(x.shape != tuple(shape) for x in tensors[:2])
        reader = "TILE" if copies else op
        # That copy may get the shape in which another operator reads the same memory.
        views = self._reshaped if copies else set()
        fenced = [
            self._fence(x) if isinstance(x, Tensor) and (x.name in views or self._is_unsafe(x, reader)) else x
            for x in inputs
        ]
        result = super().write(op, fenced, shape, dtype, attributes)
        first = tensors[0]
        if op == "RESHAPE":
            self._reshaped.add(result.name)
        before = self._makers.get(first.name, "")
        is_alias = op in _ALIASES or (op.endswith("POOL2D") and attributes[0] == attributes[1] == [1, 1])
        # A convolution takes in its RESCALE before any copy is folded.
        merges = is_alias or (op == "RESCALE" and before in _CONVOLUTIONS and dtype != INT32)
        self._makers[result.name] = before if merges else op
        return self._fence(result) if op == "SLICE" and math.prod(first.shape[:-3]) > 1 else result

    def as_output(self, x: Tensor) -> Tensor:
        """Vela may optimise away an output that other operators read, or that is only an input renamed."""
        is_input = x.data is None and not self._makers.get(x.name)
        return self._fence(x) if is_input or x.name in self._read else x

    def operands(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """A fence also copies a constant to SRAM. Vela would read it from flash each time that it repeats."""
        size = math.prod(np.broadcast_shapes(x.shape, y.shape))
        return [
            replace(self._fence(each), data=None)
            if each.data is not None and 1 < each.data.size <= size / _REPEATS_WORTH_A_COPY
            else each
            for each in super().operands(x, y)
        ]

    def _is_unsafe(self, x: Tensor, reader: str) -> bool:
        maker = self._makers.get(x.name)
        if reader == "RESCALE":
            return maker == "SLICE" or maker in _ASSEMBLING
        if reader in ("MATMUL", "REDUCE_MAX", "REDUCE_SUM"):
            return maker == "SLICE"
        return maker == "RESCALE" and (reader in _ASSEMBLING or reader == "RESHAPE")

    def _fence(self, x: Tensor) -> Tensor:
        numbers = replace(x, dtype=INT8) if x.dtype == BOOL else x
        limits = np.iinfo(numbers.dtype)
        maker = self._makers.pop(x.name, "")  # so that the fence gets no fence of its own
        if x.dtype == INT32:
            fence = self.elementwise("MAXIMUM", numbers, limits.min)
        else:
            fence = self.clamp(numbers, limits.min, limits.max)
        self._makers[x.name] = maker
        return replace(x, name=fence.name)
