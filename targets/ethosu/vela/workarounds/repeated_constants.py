"""Vela reads a broadcast constant from flash each time that it repeats. A fence copies it to SRAM once."""

import math
from dataclasses import replace

import numpy as np

from hilt.passes.emit.tosa.tensor import Tensor

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)

# Where Vela's estimates break even for rows of 64 values or more. Shorter rows gain sooner.
_REPEATS_WORTH_A_COPY = 16


class ConstantsInSram(FencingOps):
    def operands(self, x: Tensor, y: Tensor) -> list[Tensor]:
        size = math.prod(np.broadcast_shapes(x.shape, y.shape))
        return [
            replace(self.fence(each), data=None)
            if each.data is not None and 1 < each.data.size <= size / _REPEATS_WORTH_A_COPY
            else each
            for each in super().operands(x, y)
        ]
