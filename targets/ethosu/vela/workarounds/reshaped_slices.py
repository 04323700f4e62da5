"""On the U85, Vela fuses a CLAMP or TABLE into the copy that a SLICE makes, across a RESHAPE between them.

The copy then writes bricks of its own shape into a tensor of the other. A fence takes that place first.
"""

from collections.abc import Sequence

from hilt.passes.emit.tosa.tensor import Tensor

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)


class FencedSlices(FencingOps):
    def fenced_inputs(
        self, op: str, inputs: Sequence[Tensor | Sequence[int]], shape: Sequence[int]
    ) -> Sequence[Tensor | Sequence[int]]:
        x, *others = super().fenced_inputs(op, inputs, shape)
        if op == "RESHAPE" and isinstance(x, Tensor) and self.makers.get(x.name) == "SLICE":
            x = self.fence(x)
        return [x, *others]
