"""A fence changes no value, and keeps Vela from joining its neighbours. It costs one copy at most."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import BOOL, INT8, INT32, DType
from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

_CONVOLUTIONS = {"CONV2D", "DEPTHWISE_CONV2D"}
_ALIASES = {"IDENTITY", "RESHAPE"}


class FencingOps(Ops):
    """The base of the work-arounds that put up fences. By itself it changes nothing."""

    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self.makers: dict[str, str] = {}
        """By a tensor's name, the operator that writes it once Vela has dropped and fused what it can."""

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        result = super().write(op, self.fenced_inputs(op, inputs, shape), shape, dtype, attributes)
        before = self.makers.get(next(x for x in inputs if isinstance(x, Tensor)).name, "")
        is_alias = op in _ALIASES or (op.endswith("POOL2D") and attributes[0] == attributes[1] == [1, 1])
        # A convolution takes in its RESCALE before any copy is folded.
        merges = is_alias or (op == "RESCALE" and before in _CONVOLUTIONS and dtype != INT32)
        self.makers[result.name] = before if merges else op
        return result

    def fenced_inputs(
        self, op: str, inputs: Sequence[Tensor | Sequence[int]], shape: Sequence[int]
    ) -> Sequence[Tensor | Sequence[int]]:
        """What an operator reads in place of `inputs`."""
        return inputs

    def fence(self, x: Tensor) -> Tensor:
        numbers = replace(x, dtype=INT8) if x.dtype == BOOL else x
        limits = np.iinfo(numbers.dtype)
        maker = self.makers.pop(x.name, "")  # so that the fence gets no fence of its own
        if x.dtype == BOOL and self.capabilities.has_booleans:
            fence = self.elementwise("LOGICAL_OR", x, 0)
        elif x.dtype == INT32:
            fence = self.elementwise("MAXIMUM", numbers, limits.min)
        else:
            fence = self.clamp(numbers, limits.min, limits.max)
        self.makers[x.name] = maker
        return replace(x, name=fence.name)
