"""What an ATen op's mapping works with, and the table of those mappings."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.graph.helpers import shape_of
from hilt.passes.graph.provenance import set_source

from .exported import schema_of

Value = ir.Value
Operand = Value | bool | int | float
Mapping = Callable[..., Value | Sequence[Value | Callable[[], Value] | None] | None]
"""A further result that is costly may be a function, which is called only if the model reads it."""

_M = TypeVar("_M", bound=Mapping)

MAPPINGS: dict[str, Mapping] = {}
"""By overload, as "add.Tensor" or "relu". In-place variants share the entry."""


def maps(*overloads: str) -> Callable[[_M], _M]:
    """Register a function that takes a `Builder` and then the op's arguments in its schema's order."""

    def register(mapping: _M) -> _M:
        MAPPINGS.update(dict.fromkeys(overloads, mapping))
        return mapping

    return register


def mapping_of(op: Any) -> Mapping | None:
    schema = schema_of(op)
    if schema is None:
        return None
    name = schema.name.removeprefix("aten::")
    if not name.endswith("__"):
        name = name.removesuffix("_")
    if torch.Tag.view_copy in op.tags:
        name = name.removesuffix("_copy")
    return MAPPINGS.get(f"{name}.{schema.overload_name}".rstrip("."))


class Unmapped(Exception):
    """This form of the op is left to torch.onnx."""


def onnx_type_of(value: Value) -> ir.DataType:
    """Known, as the shape is, for every argument of a mapping."""
    assert value.dtype is not None
    return value.dtype


def typed(value: Value, example: torch.Tensor) -> Value:
    value.dtype, value.shape = from_torch_dtype(example.dtype), ir.Shape(tuple(example.shape))
    return value


def per_axis(values: int | Sequence[int], count: int) -> list[int]:
    """ATen lets one number stand for all axes."""
    values = [values] if isinstance(values, int) else list(values)
    return values * count if len(values) == 1 else values


class Builder:
    """Appends nodes to a graph on behalf of one ATen call."""

    def __init__(self, graph: ir.Graph, name: str, source: tuple[str, str], example: Any) -> None:
        self.graph, self._name, self._source = graph, name, source
        self._count = 0
        self.examples: Sequence[torch.Tensor] = example if isinstance(example, tuple | list) else [example]
        """The call's results as tracing saw them: shapes and types, without values."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result."""
        return tuple(self.examples[0].shape)

    @property
    def dtype(self) -> ir.DataType:
        """Of the first result."""
        return from_torch_dtype(self.examples[0].dtype)

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.many(op_type, inputs, attributes, 1)[0]

    def many(
        self, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int
    ) -> Sequence[Value]:
        """Add a node that has `count` outputs."""
        operands = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        outputs = [Value(name=self.new_name()) for _ in range(count)]
        domain, _, op_type = op_type.rpartition(".")
        for key, value in attributes.items():
            if isinstance(value, list | tuple):  # All hold integers, which onnx-ir is slow to find out.
                attributes[key] = ir.AttrInt64s(key, value)
        node = ir.node(op_type, operands, attributes, domain=domain, outputs=outputs, name=outputs[0].name)
        set_source(node, *self._source)
        self.graph.append(node)
        return node.outputs

    def inside(self, body: ir.Graph) -> "Builder":
        """For the same call, in a subgraph."""
        return Builder(body, self.new_name(), self._source, self.examples)

    def part(self, example: Any) -> "Builder":
        """For a step of the same call, which gives `example`."""
        return Builder(self.graph, self.new_name(), self._source, example)

    def constant(self, values: Any, dtype: ir.DataType | None = None) -> Value:
        """Of the result's type, unless told otherwise."""
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype((dtype or self.dtype).numpy())
        value = Value(name=self.new_name(), const_value=ir.Tensor(array))
        value.dtype, value.shape = dtype or self.dtype, ir.Shape(array.shape)
        self.graph.register_initializer(value)
        return value

    def ints(self, values: int | Sequence[int]) -> Value:
        return self.constant(values, ir.DataType.INT64)

    def cast(self, operand: Operand, dtype: ir.DataType | None = None) -> Value:
        """An argument, tensor or number, in the result's type unless told otherwise."""
        dtype = dtype or self.dtype
        if not isinstance(operand, Value):
            return self.constant(operand, dtype)
        return operand if operand.dtype == dtype else self.op("Cast", operand, to=int(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape is not None and shape_of(value) == tuple(shape):
            return value
        return self.op("Reshape", value, self.ints(shape), allowzero=1 if 0 in shape else None)

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape is not None and shape_of(value) == tuple(shape):
            return value
        return self.op("Expand", value, self.ints(shape))

    def slice(self, value: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        return self.op("Slice", value, *(self.ints([n]) for n in (start, stop, axis, step)))

    def swap_axes(self, value: Value, rank: int, first: int, second: int) -> Value:
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return self.op("Transpose", value, perm=order)

    def scale(self, value: Value, factor: float) -> Value:
        return value if factor == 1 else self.op("Mul", value, self.constant(factor))

    def refuse(self, reason: str) -> NoReturn:
        name, op = self._source
        raise UnsupportedModel("hilt", [Refusal(op, name, reason)])

    def new_name(self) -> str:
        self._count += 1
        return f"{self._name}/{self._count}"
