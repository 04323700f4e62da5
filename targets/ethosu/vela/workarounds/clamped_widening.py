"""Vela fuses a RESCALE to a wider type into an operation of the U85 that does not scale by itself.

It then clamps the result to the narrower type. It fuses nothing into a fence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)

_NEVER_TAKING_A_SCALE = {"CLAMP", "CONCAT", "GATHER", "PAD", "TABLE"}
_VANISHING = {"IDENTITY", "RESHAPE"}


class FencedWidening(FencingOps):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._unscaled: set[str] = set()
        """The tensors whose operation could take a scale."""

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        x, *others = (each for each in inputs if isinstance(each, Tensor))
        takes_a_scale = x.name in self._unscaled if op in _VANISHING else op not in _NEVER_TAKING_A_SCALE
        if op == "RESCALE":
            factors = np.ldexp(np.asarray(others[0].data, float), -np.asarray(others[1].data))
            takes_a_scale = bool((factors == 1).all())
            if x.name in self._unscaled and dtype.itemsize > x.dtype.itemsize and (factors > 1).any():
                inputs = [self.fence(x), *others]
        result = super().write(op, inputs, shape, dtype, attributes)
        if takes_a_scale:
            self._unscaled.add(result.name)
        return result
