"""Vela sums any axis but the last between two transposes. A depthwise convolution needs none.

Vela estimates that as faster for a classifier's last pool, such as 7 by 7 by 1280, but not for every shape.
"""

import math
from collections.abc import Callable

import onnx_ir as ir

from hilt.passes.base.storage import Grid
from hilt.passes.emit.tosa.fixed_point import to_grid
from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.windows import box_sums
from hilt.passes.graph.helpers import integers_of, op_name, operands, produced_by, shape_of, sole_consumer

from .long_axes import LONGEST_AXIS

VELA_VERSIONS = ("5.2.0",)

_LONGEST_KERNEL_SIDE = 64
_FEWEST_TO_HALVE = 16


class SumsByConvolution(Ops):
    def lower(self, lowering: Callable[..., Tensor], node: ir.Node, grid: Grid, *inputs: Tensor) -> Tensor:
        if op_name(node) not in ("ReduceMean", "ReduceSum"):
            return super().lower(lowering, node, grid, *inputs)
        x, axes = inputs[0], integers_of(operands(node)[1])
        count = math.prod(x.shape[axis] for axis in axes)
        outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
        adjacent = outer * count * inner == math.prod(x.shape)
        height = max(side for side in range(1, math.isqrt(count) + 1) if count % side == 0)
        if not adjacent or not 1 < inner <= LONGEST_AXIS or count // height > _LONGEST_KERNEL_SIDE:
            return super().lower(lowering, node, grid, *inputs)
        kernel = (height, count // height)
        # The NPU works out at least two positions at a time, so each half of the channels becomes one.
        fits = inner >= _FEWEST_TO_HALVE and not inner % 2 and 2 * kernel[1] <= _LONGEST_KERNEL_SIDE
        halves = 2 if fits and _has_one_reader(operands(node)[0]) else 1
        boxes = self.reshape(x, (outer, height, kernel[1] * halves, inner // halves))
        sums = box_sums(self, boxes, kernel, (1, halves), [[0] * 4, [1, 1], [1, halves]])
        scale = x.scale / count if op_name(node) == "ReduceMean" else x.scale
        return self.reshape(to_grid(self, sums, scale, grid), shape_of(node.outputs[0]))


def _has_one_reader(value: ir.Value) -> bool:
    """Vela reshapes any other tensor by a copy, which costs more than the halves gain."""
    dequantizer = produced_by(value, "DequantizeLinear")
    return bool(sole_consumer(value) and (not dequantizer or sole_consumer(operands(dequantizer)[0])))
