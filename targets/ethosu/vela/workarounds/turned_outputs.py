"""Vela splits a convolution at a dilation above 2 into ones that each write every few pixels.

On the U85 it fuses a TRANSPOSE or a REVERSE into those, and takes their steps along the wrong axes.
"""

from collections.abc import Sequence
from typing import Any

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)

_FUSED = {"CLAMP", "IDENTITY", "RESCALE", "RESHAPE", "TABLE"}


class UnfusedTurns(FencingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._stepped: set[str] = set()

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        x, *others = inputs
        is_stepped = isinstance(x, Tensor) and x.name in self._stepped
        if isinstance(x, Tensor) and is_stepped and op in ("REVERSE", "TRANSPOSE"):
            inputs = [self.fence(self.fence(x)), *others]  # the first is fused too
        result = super().write(op, inputs, shape, dtype, attributes)
        if (is_stepped and op in _FUSED) or (op in ("CONV2D", "DEPTHWISE_CONV2D") and max(attributes[2]) > 2):
            self._stepped.add(result.name)
        return result
