"""Vela loads all the tables of a U85's chain before its first operation. A 16-bit one fills their memory.

So the later table overwrites the earlier. After a fence it starts a chain of its own.
"""

from collections.abc import Sequence
from typing import Any

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import INT8, INT16, DType
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)

_MOST_CHAINED = 3
"""Elementwise operations after the first of a chain."""

_MAY_VANISH = {"CAST", "CLAMP", "IDENTITY", "RESCALE", "RESHAPE", "SLICE", "TRANSPOSE"}
_NEVER_CHAINED = ("CONV", "DEPTHWISE", "MATMUL", "REDUCE", "RESIZE", "ARGMAX", "GATHER")


class TablesApart(FencingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._since_table: dict[tuple[str, DType], int] = {}
        """By a tensor's name and a table's type, the fewest links of a chain from such a table to it."""

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        links = {
            kind: min(found) + (op not in _MAY_VANISH and op != "TABLE")
            for kind in (INT8, INT16)
            if (
                found := [
                    self._since_table[x.name, kind] for x in tensors if (x.name, kind) in self._since_table
                ]
            )
        }
        if op == "TABLE":
            x, entries = tensors
            if INT16 in links or (links and x.dtype == INT16):
                inputs, links = [self.fence(x), entries], {}
            links[x.dtype] = 0
        result = super().write(op, inputs, shape, dtype, attributes)
        if not op.startswith(_NEVER_CHAINED):
            self._since_table |= {(result.name, kind): n for kind, n in links.items() if n <= _MOST_CHAINED}
        return result
