"""Adding nodes to a graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from ..base.errors import Refused
from ..base.program import Array
from .constant_outputs import folded_arithmetic
from .folding import folded_outputs
from .helpers import constant_of, dtype_of, is_static, rank_of, shape_of
from .inference import infer
from .provenance import set_source, source_of

Operand = ir.Value | Array | Sequence[int] | float | None
"""A list is an int64 constant, such as a shape. A number takes the type of the last value beside it."""

_WIDE = "hilt.wide"


def is_wide(node: ir.Node) -> bool:
    """Whether the node's output is an intermediate of one source op, which quantization keeps at 16 bits."""
    return _WIDE in node.metadata_props


def mark_wide(node: ir.Node) -> None:
    node.metadata_props[_WIDE] = "true"


def fresh_name(graph: ir.Graph) -> str:
    """A name that nothing in `graph` has, even if hilt wrote that graph."""
    if "fresh_names" not in graph.meta:
        values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        taken = {value.name for value in values} | {node.name for node in graph}
        names = (f"hilt:{number}" for number in itertools.count())
        graph.meta["fresh_names"] = (name for name in names if name not in taken)
    name: str = next(graph.meta["fresh_names"])
    return name


def add_constant(graph: ir.Graph, array: Array) -> ir.Value:
    name = fresh_name(graph)
    tensor = ir.Tensor(array, name=name)
    value = ir.Value(
        name=name, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype), const_value=tensor
    )
    graph.register_initializer(value)
    return value


class Builder:
    """Adds nodes ahead of `anchor`, under its source's name. Each is inferred, and folded if it is constant.

    `b("Add", x, 1.0)` adds a node and returns its output; `b.wide("Add", x, 1.0)` marks it as wide too.
    """

    def __init__(self, anchor: ir.Node) -> None:
        if anchor.graph is None:
            raise ValueError(f"{anchor.name} is in no graph")
        self.graph: ir.Graph = anchor.graph
        self.anchor = anchor
        self.source = source_of(anchor)
        self.created: list[ir.Node] = []

    def __call__(self, op: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.many(op, inputs, attributes, 1)[0]

    def wide(self, op: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        value = self(op, *inputs, **attributes)
        if node := value.producer():
            mark_wide(node)
        return value

    def many(
        self, op: str, inputs: Sequence[Operand], attributes: dict[str, Any], outputs: int
    ) -> Sequence[ir.Value]:
        """Add a node that has several outputs."""
        domain, _, op_type = op.rpartition(".")
        like = next((value for value in reversed(inputs) if isinstance(value, ir.Value)), None)
        values = [self._operand(operand, like) for operand in inputs]
        if (array := folded_arithmetic(op, values)) is not None:
            return [self.constant(array)]
        node = ir.node(
            op_type,
            values,
            {name: _attribute(name, value) for name, value in attributes.items() if value is not None},
            domain=domain,
            outputs=[ir.Value(name=fresh_name(self.graph)) for _ in range(outputs)],
            name=fresh_name(self.graph),
            metadata_props=dict(self.anchor.metadata_props),
        )
        set_source(node, *self.source)
        self.graph.insert_before(self.anchor, node)
        self.created.append(node)
        infer(node)
        if (arrays := folded_outputs(node)) is not None:
            self.graph.remove(self.created.pop(), safe=True)
            return [self.constant(array) for array in arrays]
        if not all(map(is_static, node.outputs)):
            raise Refused("the shape of its output depends on the values of its inputs")
        return node.outputs

    def _operand(self, operand: Operand, like: ir.Value | None) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        if isinstance(operand, Sequence):
            return self.constant(operand, np.int64)
        return self.constant(operand, dtype_of(like) if like else None)

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> ir.Value:
        with np.errstate(over="ignore"):
            return add_constant(self.graph, np.asarray(data, dtype))

    def reshape(self, x: ir.Value, shape: Sequence[int]) -> ir.Value:
        if tuple(shape) == shape_of(x):
            return x
        if (array := constant_of(x)) is not None:
            return self.constant(array.reshape(shape))
        return self("Reshape", x, list(shape))

    def with_rank(self, x: ir.Value, rank: int) -> ir.Value:
        """`x` with leading axes of 1, as broadcasting would add them."""
        return self.reshape(x, (1,) * (rank - rank_of(x)) + shape_of(x))

    def transpose(self, x: ir.Value, permutation: Sequence[int]) -> ir.Value:
        if list(permutation) == sorted(permutation):
            return x
        if (array := constant_of(x)) is not None:
            return self.constant(array.transpose(permutation))
        return self("Transpose", x, perm=list(permutation))

    def cast(self, x: ir.Value, dtype: DTypeLike) -> ir.Value:
        return x if dtype_of(x) == dtype else self("Cast", x, to=ir.DataType.from_numpy(np.dtype(dtype)))

    def slice(self, x: ir.Value, axis: int, start: int, stop: int, step: int = 1) -> ir.Value:
        return self("Slice", x, [start], [stop], [axis], [step])

    def concat(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=axis)


def _attribute(name: str, value: Any) -> Any:
    """onnx-ir is slow to work out the type of a list, and cannot for an empty one."""
    if isinstance(value, list | tuple) and all(type(item) is int for item in value):
        return ir.AttrInt64s(name, value)
    return value
