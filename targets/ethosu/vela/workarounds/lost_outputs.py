"""Vela may optimise away an output that other operators read, or that is only an input renamed."""

from collections.abc import Sequence
from typing import Any

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)


class FencedOutputs(FencingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._read: set[str] = set()

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        self._read |= {x.name for x in inputs if isinstance(x, Tensor) and x.data is None}
        return super().write(op, inputs, shape, dtype, attributes)

    def as_output(self, x: Tensor) -> Tensor:
        is_input = x.data is None and not self.makers.get(x.name)
        return self.fence(x) if is_input or x.name in self._read else x
