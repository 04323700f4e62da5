"""The forms of REVERSE that Vela gets right."""

from hilt.passes.base.storage import INT32
from hilt.passes.emit.tosa.ops import Ops, around
from hilt.passes.emit.tosa.tensor import Tensor

VELA_VERSIONS = ("5.2.0",)


class Int32ReverseBySlices(Ops):
    """Vela makes it a pool of 32-bit data, which the NPU cannot do."""

    def reverse(self, x: Tensor, axis: int) -> Tensor:
        if x.dtype != INT32:
            return super().reverse(x, axis)
        starts = reversed(range(x.shape[axis]))
        return self.concat([self.slice_axis(x, axis, start, 1) for start in starts], axis)


class ReverseAlongWidth(Ops):
    """Vela takes one only along the height or the width."""

    def reverse(self, x: Tensor, axis: int) -> Tensor:
        rows = self.reshape(x, (1, *around(x.shape, axis)))
        return self.reshape(super().reverse(rows, 2), x.shape)
