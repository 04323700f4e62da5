"""Vela builds a U85's SELECT from bitwise operations, and gives each operand the shape of its memory.

That is another shape where a RESHAPE reads or writes the same memory. Only the SELECT reads a fence's.
"""

from collections.abc import Sequence

from hilt.passes.emit.tosa.tensor import Tensor

from .fence import FencingOps

VELA_VERSIONS = ("5.2.0",)


class FencedSelections(FencingOps):
    def fenced_inputs(
        self, op: str, inputs: Sequence[Tensor | Sequence[int]], shape: Sequence[int]
    ) -> Sequence[Tensor | Sequence[int]]:
        inputs = super().fenced_inputs(op, inputs, shape)
        if op != "SELECT":
            return inputs
        return [self.fence(x) if isinstance(x, Tensor) and x.data is None else x for x in inputs]
