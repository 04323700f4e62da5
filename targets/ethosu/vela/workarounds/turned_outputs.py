"""On the U85, Vela fuses a TRANSPOSE or a REVERSE into the operation before it, in two cases wrongly.

It splits a convolution at a dilation above 2 into ones that each write every few pixels, and then takes their
steps along the wrong axes. And where channels are reversed, it does not put their scales in the order that
the NPU then reads them in.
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

_FUSED = {"CLAMP", "IDENTITY", "RESCALE", "RESHAPE", "TABLE"}


class UnfusedTurns(FencingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._dilations: dict[str, int] = {}
        """By a tensor's name, the greater one of the convolution that writes it."""

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        x, *others = inputs
        assert isinstance(x, Tensor)
        dilation = self._dilations.get(x.name, 0)
        reverses_channels = op == "REVERSE" and math.prod(shape[attributes[0] + 1 :]) == 1
        if (dilation and reverses_channels) or (dilation > 2 and op in ("REVERSE", "TRANSPOSE")):
            inputs = [self.fence(self.fence(x)), *others]  # the first is fused too
        result = super().write(op, inputs, shape, dtype, attributes)
        if op in ("CONV2D", "DEPTHWISE_CONV2D"):
            self._dilations[result.name] = max(attributes[2])
        elif op in _FUSED:
            self._dilations[result.name] = dilation
        return result
