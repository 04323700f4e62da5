"""The parts that a graph joins into an output, such as a detector's boxes and scores.

Each joined tensor gets a number, and the numbers take the way of its values. So a graph that computes them
follows any reshape, transpose or gather, also where the indices depend on the data.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np
import onnx_ir as ir

from ..graph.builder import add_constant, fresh_name
from ..graph.helpers import (
    attribute,
    is_constant,
    is_float,
    is_static,
    op_name,
    operands,
    optional_input,
    shape_of,
)
from ..graph.host import computing, serialized
from ..graph.primitives import BINARY, UNARY

_MOVING = {
    *("Compress", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad"),
    *("Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_BLENDING = {
    **dict.fromkeys(("AveragePool", "MaxPool"), "MaxPool"),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), "GlobalMaxPool"),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), "ReduceMax"),
    "Resize": "Resize",
}
"""These mostly keep parts apart. With each goes an op that picks one of the numbers that it would blend."""

_BLENDING_ATTRIBUTES = ("antialias", "count_include_pad", "exclude_outside", "mode")
_VALUE_BY_VALUE = {
    *UNARY,
    *BINARY,
    *("Celu", "DequantizeLinear", "Dropout", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Mish", "PRelu", "QuantizeLinear", "Relu", "Round", "Selu", "Softplus", "Softsign"),
    *("Sum", "Swish", "Where"),
}


def parts_graph(model: ir.Model) -> bytes | None:
    """For a canonical graph, one with the same inputs that gives the number of each output value's part.

    An output of one part has a single 0. A softmax's number is negative. None if no output has numbers.
    """
    if not _numbered(model.graph) & set(model.graph.outputs):
        return None
    model = model.clone()
    model.graph.meta.clear()  # or the two graphs would draw new names from one supply
    graph, numbering = model.graph, _Numbering(model.graph)
    numbered = _numbered(graph)
    for node in list(graph):
        if node.outputs[0] in numbered:
            numbering.add(node)
    return serialized(computing(model, [numbering.output(value) for value in graph.outputs]))


def _numbered(graph: ir.Graph) -> set[ir.Value]:
    found: set[ir.Value] = set()
    for node in graph:
        op = op_name(node)
        hands_on = (op in _MOVING or op in _BLENDING) and node.inputs[0] in found
        hands_on |= op in _VALUE_BY_VALUE and any(value in found for value in operands(node))
        if hands_on or op == "Softmax" or _joined(node):
            found.update(node.outputs if op == "Split" else node.outputs[:1])
    return found


def _joined(node: ir.Node) -> Sequence[int]:
    """The positions of the operands whose values lie side by side in the output."""
    op, inputs = op_name(node), operands(node)
    if not inputs or (node.outputs[0].dtype and not is_float(node.outputs[0])):
        return ()
    if op == "Concat":
        return range(len(inputs))
    if op in ("ScatterElements", "ScatterND") and attribute(node, "reduction") == "none":
        return 0, 2
    if op == "Pad" and attribute(node, "mode") == "constant" and optional_input(node, 2):
        return 0, 2
    # Without a constant, this is rather one function in two branches, such as a leaky ReLU.
    return (1, 2) if op == "Where" and any(map(is_constant, inputs)) else ()


class _Numbering:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._unused = graph, count(1)
        self._numbers: dict[ir.Value, ir.Value] = {}

    def add(self, node: ir.Node) -> None:
        op, result = op_name(node), node.outputs[0]
        if op == "Softmax":
            self._numbers[result] = self._spread(self._constant(-next(self._unused)), result)
        elif places := _joined(node) or ((0,) if op in _MOVING else ()):
            inputs = [self._of(x) if x and place in places else x for place, x in enumerate(node.inputs)]
            results = self._node(op, inputs, list(node.attributes.values()), len(node.outputs))
            self._numbers.update(zip(node.outputs, results, strict=True))
        elif op in _BLENDING:
            kept = [each for each in node.attributes.values() if each.name not in _BLENDING_ATTRIBUTES]
            inputs = [self._numbers[operands(node)[0]], *node.inputs[1:]]
            (self._numbers[result],) = self._node(_BLENDING[op], inputs, kept)
        else:
            first = next(value for value in operands(node) if value in self._numbers)
            is_same_shape = is_static(first) and first.shape == result.shape
            numbers = self._numbers[first]
            self._numbers[result] = numbers if is_same_shape else self._spread(numbers, result)

    def output(self, value: ir.Value) -> ir.Value:
        (result,) = self._node("Identity", [self._numbers.get(value) or self._constant(0)])
        result.dtype = ir.DataType.FLOAT
        return result

    def _of(self, value: ir.Value) -> ir.Value:
        return self._numbers.get(value) or self._spread(self._constant(next(self._unused)), value)

    def _constant(self, number: int) -> ir.Value:
        return add_constant(self._graph, np.array(number, np.float32))  # every op has a kernel for float32

    def _spread(self, numbers: ir.Value, like: ir.Value) -> ir.Value:
        if is_static(like):
            shape = add_constant(self._graph, np.array(shape_of(like), np.int64))
        else:
            (shape,) = self._node("Shape", [like])
        return self._node("Expand", [numbers, shape])[0]

    def _node(
        self, op: str, inputs: Sequence[ir.Value | None], attributes: Sequence[ir.Attr] = (), outputs: int = 1
    ) -> Sequence[ir.Value]:
        results = [ir.Value(name=fresh_name(self._graph)) for _ in range(outputs)]
        self._graph.append(ir.Node("", op, inputs, attributes, outputs=results, name=fresh_name(self._graph)))
        return results
