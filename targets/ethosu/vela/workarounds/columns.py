"""Vela leaves a column as it is, and the NPU pads its last axis to 16. A row of the same values is faster."""

import math

from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor

VELA_VERSIONS = ("5.2.0",)


class ColumnsAsRows(Ops):
    def row_figures(self, x: Tensor) -> Tensor:
        return self.reshape(x, (1, math.prod(x.shape)))
