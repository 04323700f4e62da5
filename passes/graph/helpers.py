"""Questions that every pass asks of values and nodes."""

from collections.abc import Iterable
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from ..base.errors import Refused
from ..base.program import Array

OPSET = 25
"""The ONNX opset of every imported graph."""

Shape = tuple[int, ...]

_STATE = "hilt.state_from_output"


def op_name(node: ir.Node) -> str:
    """The key of a node in the passes' tables: "Add", or "hilt.Conv" outside the standard domain."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def is_static(value: ir.Value) -> bool:
    """Whether `value` is a tensor of known type and shape."""
    # These two run for every tensor in every pass, where onnx-ir's own checks took a fifth of the time.
    shape = value.shape
    return (
        type(value.type) is ir.TensorType
        and shape is not None
        and ir.SymbolicDim not in map(type, shape.dims)
    )


def shape_of(value: ir.Value) -> Shape:
    if value.shape is None or ir.SymbolicDim in map(type, dims := value.shape.dims):
        raise ValueError(f"'{value.name}' has no fixed shape")
    return cast(Shape, dims)


def rank_of(value: ir.Value) -> int:
    return len(shape_of(value))


def dtype_of(value: ir.Value) -> np.dtype[Any]:
    if value.dtype is None:
        raise ValueError(f"'{value.name}' has no type")
    return value.dtype.numpy()


def is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def is_constant(value: ir.Value) -> bool:
    return value.const_value is not None


def constant_of(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def scalar_of(value: ir.Value | None) -> float | None:
    """The number in a constant of one element."""
    array = constant_of(value)
    return None if array is None or array.size != 1 else float(array.reshape(-1)[0])


def integers_of(value: ir.Value) -> list[int]:
    """The numbers in an input that gives a shape, axes or the like."""
    array = constant_of(value)
    if array is None:
        raise Refused("a shape, axis or mode of it is computed from the model's data")
    return [int(number) for number in array.reshape(-1)]


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def folded_inputs(graph: ir.Graph) -> tuple[int, ...]:
    """The positions of those whose values have become constants, so that the graph holds for no others."""
    return tuple(position for position, value in enumerate(graph.inputs) if value.meta.get("folded"))


def mark_state(value: ir.Value, output: int) -> None:
    """Record that this input gets what the output at that position gave in the run before."""
    value.metadata_props[_STATE] = str(output)


def state_pairs(graph: ir.Graph) -> list[tuple[ir.Value, ir.Value]]:
    """Each input that holds state, with its output."""
    marked = (value for value in graph.inputs if _STATE in value.metadata_props)
    return [(value, graph.outputs[int(value.metadata_props[_STATE])]) for value in marked]


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    """The subgraphs of a branch or a loop."""
    return [each.value for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def produced_by(value: ir.Value | None, *ops: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and op_name(node) in ops else None


def sole_consumer(value: ir.Value) -> ir.Node | None:
    consumers = value.consumers()
    return consumers[0] if len(consumers) == 1 and not value.is_graph_output() else None


def ancestors(values: Iterable[ir.Value], stop_at: Iterable[str] = ()) -> set[ir.Value]:
    """`values` and all that they are computed from, not looking past the ops in `stop_at`."""
    barriers, found = set(stop_at), set(values)
    pending = list(found)
    while pending:
        node = pending.pop().producer()
        if node is not None and op_name(node) not in barriers:
            new = set(operands(node)) - found
            found |= new
            pending += new
    return found


@cache
def schema_of(op: str) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, OPSET) if onnx.defs.has(op, OPSET) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute's value; else its default in the op's schema; else `default`."""
    if name in node.attributes:
        return node.attributes[name].value
    schema = schema_of(op_name(node))
    if schema is not None and name in schema.attributes and schema.attributes[name].default_value.type:
        return ir.serde.deserialize_attribute(schema.attributes[name].default_value).value
    return default


def axis_of(node: ir.Node) -> int:
    """The `axis` attribute, counted from the front of the first input."""
    return int(attribute(node, "axis")) % max(rank_of(operands(node)[0]), 1)


def inverse(permutation: Iterable[int]) -> list[int]:
    return [int(axis) for axis in np.argsort(list(permutation))]
