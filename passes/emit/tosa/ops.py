"""TOSA's operators as functions of tensors: they work out shapes, and skip what would do nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import BOOL, INT8, INT32, DType, Grid

from .tensor import Tensor, constant
from .writer import PROPAGATE_NAN, Writer

_COMPARISONS = {"EQUAL", "GREATER", "GREATER_EQUAL"}
_WITH_NAN_MODE = {"MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"}


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The number of values before, along and after `axis`."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


class Ops:
    """Operators that only move values keep their input's quantization; the others return bare numbers.

    Each method emits the plain form. A platform's subclass, which `Capabilities.ops` names, may emit another.
    """

    longest_product_shift = 62
    """The most that a MUL is made to shift its result by."""

    int8_sum_factor = 2**21
    """What the coarser of two int8 operands is multiplied by for a sum. A RESCALE of them allows no more."""

    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        self._writer = writer
        self.capabilities = capabilities

    def emit(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any] = (),
    ) -> Tensor:
        """Add an operator, or what stands for it on the target."""
        return self.write(op, inputs, shape, dtype, attributes)

    def write(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any],
    ) -> Tensor:
        return self._writer.add_operator(op, inputs, shape, dtype, attributes)

    def lower(self, lowering: Callable[..., Tensor], node: ir.Node, grid: Grid, *inputs: Tensor) -> Tensor:
        """The output on `grid` of a float node whose inputs are quantized. `lowering` is the usual one."""
        return lowering(self, node, grid, *inputs)

    def as_output(self, x: Tensor) -> Tensor:
        return x

    def move(
        self, op: str, inputs: Sequence[Tensor | Sequence[int]], shape: Sequence[int], *attributes: Any
    ) -> Tensor:
        x = next(item for item in inputs if isinstance(item, Tensor))
        result = self.emit(op, inputs, shape, x.dtype, attributes)
        return replace(x, shape=result.shape, name=result.name, data=None)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        if x.data is not None:
            return replace(x, shape=tuple(shape), data=x.data.reshape(shape))
        return self.move("RESHAPE", [x, shape], shape)

    def same_rank(self, *tensors: Tensor) -> list[Tensor]:
        rank = max(x.rank for x in tensors)
        return [self.reshape(x, (1,) * (rank - x.rank) + x.shape) for x in tensors]

    def operands(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """Quantized tensors, ready to be broadcast against each other."""
        return self.same_rank(x, y)

    def wide_operand(self, x: Tensor, narrow: DType) -> Tensor:
        """`x` has just been widened from `narrow`, to be multiplied by a tensor that needs all 32 bits."""
        return x

    def row_figures(self, x: Tensor) -> Tensor:
        """One value for each row of a tensor, in whichever shape suits the arithmetic on them."""
        return x

    def transpose(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        shape = tuple(x.shape[axis] for axis in permutation)
        if x.data is not None:
            return replace(x, shape=shape, data=x.data.transpose(permutation))
        moved = [axis for axis in permutation if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.move("TRANSPOSE", [x], shape, list(permutation))

    def slice(self, x: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(sizes) else self.move("SLICE", [x, starts, sizes], sizes)

    def slice_axis(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        starts, sizes = [0] * x.rank, list(x.shape)
        starts[axis], sizes[axis] = start, size
        return self.slice(x, starts, sizes)

    def pad(self, x: Tensor, amounts: Sequence[Sequence[int]], fill: Tensor | None = None) -> Tensor:
        """`amounts` has the padding before and after each axis. The default fill stands for zero."""
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True))
        if shape == x.shape:
            return x
        fill = self.reshape(fill or constant(x.zero_point, x.dtype), [1])
        return self.move("PAD", [x, [amount for pair in amounts for amount in pair], fill], shape)

    def pad_for_windows(self, x: Tensor, pads: Sequence[tuple[int, int]], fill: Tensor | None) -> Tensor:
        """Pads the spatial axes of a channels-last tensor, perhaps with more at their ends."""
        return self.pad(x, [(0, 0), *pads, (0, 0)], fill)

    def loses_padding(self, x: Tensor, dilations: Sequence[int]) -> bool:
        """Whether a convolution or pool of `x` needs a PAD in place of its own top and left padding."""
        return False

    def reverse(self, x: Tensor, axis: int) -> Tensor:
        return self.move("REVERSE", [x], x.shape, axis)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return parts[0] if len(parts) == 1 else self.move("CONCAT", parts, shape, axis)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.data is not None and x.dtype.kind in "bi":
            return constant(x.data.astype(dtype), dtype)
        return self.emit("CAST", [x], x.shape, dtype)

    def unary(self, op: str, x: Tensor) -> Tensor:
        return self.emit(op, [x], x.shape, x.dtype)

    def elementwise(self, op: str, *inputs: Tensor | float, shift: int = 0) -> Tensor:
        """Broadcasts. A number takes the type of the last tensor. MUL and right shifts round by `shift`."""
        like = [item for item in inputs if isinstance(item, Tensor)][-1]
        tensors = [item if isinstance(item, Tensor) else constant(item, like.dtype) for item in inputs]
        tensors = self.same_rank(*tensors)
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        if op == "MUL":
            dtype = INT32 if like.dtype.kind == "i" else like.dtype
            return self.emit(op, [*tensors, constant([shift], INT8)], shape, dtype)
        attributes = [PROPAGATE_NAN] if op in _WITH_NAN_MODE else []
        return self.emit(op, tensors, shape, BOOL if op in _COMPARISONS else like.dtype, attributes)

    def divide(self, x: Tensor, y: Tensor, largest: int = 2**31, least_divisor: int = 1) -> Tensor:
        """Of int32, towards zero. The bounds on the magnitudes save work on a target that has no division."""
        return self.elementwise("INTDIV", x, y)

    def shift_right(self, x: Tensor, amount: Tensor | int, *, rounded: bool = False) -> Tensor:
        amount = amount if isinstance(amount, Tensor) else constant(np.full((1,) * x.rank, amount), x.dtype)
        return self.emit("ARITHMETIC_RIGHT_SHIFT", [x, amount], x.shape, x.dtype, [rounded])

    def reduce(self, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """Keeps the reduced axes, at size 1."""
        for axis in sorted(axes, reverse=True):
            shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            x = self.move(op, [x], shape, axis, *([PROPAGATE_NAN] if op in _WITH_NAN_MODE else []))
        return x

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        bounds = [list(np.array(bound, x.dtype).tobytes()) for bound in (low, high)]
        return self.move("CLAMP", [x], x.shape, *bounds, PROPAGATE_NAN)
