"""What a builtin op's mapping works with, and the table of those mappings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir
from ethosu.vela.tflite.ActivationFunctionType import ActivationFunctionType as Activation

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import constant_of, rank_of

from .model import ABSENT, Operator, Subgraph
from .weights import dtype_of_tensor

Value = ir.Value
_OpMapping = Callable[..., Value | Sequence[Value]]
_M = TypeVar("_M", bound=_OpMapping)

MAPPINGS: dict[str, _OpMapping] = {}


def maps(*ops: str) -> Callable[[_M], _M]:
    """Register a function that takes a `Call` and then the op's inputs, with None for an absent one."""

    def register(mapping: _M) -> _M:
        MAPPINGS.update(dict.fromkeys(ops, mapping))
        return mapping

    return register


class Call(Builder):
    """Adds nodes on behalf of one TFLite operator."""

    def __init__(
        self,
        anchor: ir.Node,
        subgraph: Subgraph,
        operator: Operator,
        given: Mapping[Value, Array],
        inline: Callable[[int, Sequence[Value]], list[Value]],
    ) -> None:
        super().__init__(anchor)
        self.op, self.options = operator.op, operator.options
        self.operands = [None if index == ABSENT else subgraph.tensors[index] for index in operator.inputs]
        self.results = [subgraph.tensors[index] for index in operator.outputs]
        self.inline = inline
        """Imports the subgraph of that number on these inputs, and returns its outputs."""

        self._given = given

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the first result."""
        return dtype_of_tensor(self.results[0])

    def known(self, value: Value) -> Array:
        """An operand that gives a shape or an axis. If it is an input, it is fixed to the value given."""
        array = self._given.get(value, constant_of(value))
        if array is None:
            raise Refused("a shape, axis or count that it takes is computed at run time; make it a constant")
        return array

    def ints(self, value: Value) -> list[int]:
        return [int(number) for number in self.known(value).ravel()]

    def axis(self, value: Value, x: Value) -> int:
        return self.ints(value)[0] % rank_of(x)

    def channels_first(self, x: Value) -> Value:
        return self.transpose(x, [0, rank_of(x) - 1, *range(1, rank_of(x) - 1)])

    def channels_last(self, x: Value) -> Value:
        return self.transpose(x, [0, *range(2, rank_of(x)), 1])

    def activate(self, x: Value) -> Value:
        """Apply the fused activation. TFLite's kernels can only clamp, and ignore any other function."""
        match self.options["FusedActivationFunction"]:
            case Activation.NONE:
                return x
            case Activation.RELU:
                return self("Relu", x)
            case Activation.RELU6:
                return self("Clip", x, 0, 6)
            case Activation.RELU_N1_TO_1:
                return self("Clip", x, -1, 1)
        raise Refused("its fused activation is not a kind of ReLU; make it an operator of its own")
