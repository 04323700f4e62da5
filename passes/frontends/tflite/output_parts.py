"""The parts that a quantized TFLite model joins into each output, numbered as a graph's are."""

from itertools import count
from pathlib import Path

import numpy as np

from hilt.passes.base.program import Array

from .model import Operator, Subgraph, read_model

_RESHAPING = {"EXPAND_DIMS", "RESHAPE", "SQUEEZE"}
_VALUE_BY_VALUE = {"ADD", "DEQUANTIZE", "LOGISTIC", "MUL", "QUANTIZE", "RELU", "RELU6", "SUB", "TANH"}


def part_numbers(data: bytes) -> list[Array | None]:
    """For each output, the number of each value's part. None for an output of one part."""
    graph, unused = read_model(Path("the program"), data).main, count(1)
    numbers: dict[int, Array] = {}
    for operator in graph.operators:
        if operator.op in ("CONCATENATION", "PACK"):
            parts = [numbers.get(n, np.full(graph.tensors[n].shape, next(unused))) for n in operator.inputs]
            join = np.concatenate if operator.op == "CONCATENATION" else np.stack
            numbers[operator.outputs[0]] = join(parts, operator.options["Axis"])
        elif operator.op == "SOFTMAX":
            numbers[operator.outputs[0]] = np.full(graph.tensors[operator.outputs[0]].shape, -next(unused))
        elif (moved := _moved(graph, operator, numbers)) is not None:
            numbers[operator.outputs[0]] = moved
    return [numbers.get(index) for index in graph.outputs]


def _moved(graph: Subgraph, operator: Operator, numbers: dict[int, Array]) -> Array | None:
    if (before := next((numbers[n] for n in operator.inputs if n in numbers), None)) is None:
        return None
    if operator.op in _RESHAPING:
        return before.reshape(graph.tensors[operator.outputs[0]].shape)
    if operator.op in _VALUE_BY_VALUE:
        return np.broadcast_to(before, graph.tensors[operator.outputs[0]].shape)
    if operator.op == "TRANSPOSE" and (order := graph.tensors[operator.inputs[1]].data) is not None:
        return before.transpose(np.frombuffer(order, np.int32))
    return None
