"""Vela runs a lone RESCALE to 32 bits as two passes. It fuses one into a product with 1, which is shorter."""

import numpy as np

from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.fixed_point import centred
from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor, constant

VELA_VERSIONS = ("5.2.0",)


class WideningByProduct(Ops):
    def wide_operand(self, x: Tensor, narrow: DType) -> Tensor:
        return self.elementwise("MUL", x, centred(self, constant(np.ones((1,) * x.rank), narrow)))
