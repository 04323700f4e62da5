"""Keep Vela from folding a copy into its neighbour where it then loses track of offsets or shapes.

Vela lets an operator read a SLICE's input in place, write into a CONCAT or PAD in place, and drops a RESHAPE.
With a RESCALE beside these, or with a batch, the stream that it emits reads or writes the wrong part.
"""

import math
from collections.abc import Sequence
from typing import Any

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)

_ASSEMBLING = {"CONCAT", "PAD", "TILE"}
_BINARY = {"ADD", "MAXIMUM", "MINIMUM", "MUL", "SUB"}


class FencedCopies(FencingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._reshaped: set[str] = set()

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        result = super().write(op, inputs, shape, dtype, attributes)
        if op == "RESHAPE":
            self._reshaped.add(result.name)
        first = next(x for x in inputs if isinstance(x, Tensor))
        return self.fence(result) if op == "SLICE" and math.prod(first.shape[:-3]) > 1 else result

    def fenced_inputs(
        self, op: str, inputs: Sequence[Tensor | Sequence[int]], shape: Sequence[int]
    ) -> Sequence[Tensor | Sequence[int]]:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        # Vela widens one side of a two-sided broadcast with a copy of its own.
        copies = op in _BINARY and all(x.shape != tuple(shape) for x in tensors[:2])
        reader = "TILE" if copies else op
        # That copy may get the shape in which another operator reads the same memory.
        views = self._reshaped if copies else set()
        return [
            self.fence(x) if isinstance(x, Tensor) and (x.name in views or self._is_unsafe(x, reader)) else x
            for x in inputs
        ]

    def _is_unsafe(self, x: Tensor, reader: str) -> bool:
        maker = self.makers.get(x.name)
        if reader == "RESCALE":
            return maker == "SLICE" or maker in _ASSEMBLING
        if reader in ("ARGMAX", "MATMUL", "RESIZE") or reader.startswith("REDUCE_"):
            return maker == "SLICE"
        return maker == "RESCALE" and (reader in _ASSEMBLING or reader == "RESHAPE")
