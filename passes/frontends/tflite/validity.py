"""What is wrong with a TFLite model whatever runs it. Vela and the interpreters take much on trust."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.graph.limits import TooLarge, check_shape
from hilt.passes.graph.validity import MAX_PARAMETER

from .model import Operator, Subgraph, Tensor, TfliteModel
from .weights import NUMPY_TYPES

_POSITIVE = re.compile(r"Stride[DHW]|Dilation[DHW]Factor|Filter(Height|Width)|BlockSize")


def check_model(model: TfliteModel) -> None:
    for graph in model.subgraphs:
        faults = [*map(_fault_of_operator, graph.operators), *map(_fault_of_constant, graph.tensors)]
        if fault := next(filter(None, faults), None):
            raise InputError(f"{model.path} is not a valid TFLite model ({fault}); convert it again")
        for op, name, role, shape in _shapes(graph):
            try:
                check_shape(shape, role)
            except TooLarge as error:
                raise UnsupportedModel("hilt", [Refusal(op, name, str(error))], TooLarge.CURE) from None


def _shapes(graph: Subgraph) -> Iterator[tuple[str, str, str, Sequence[int]]]:
    """Of all that a tool will allocate, each with the operator, name and role that a refusal gives."""
    yield from (("tensor", each.name, "data", each.shape) for each in graph.tensors if each.data is None)
    for operator in graph.operators:
        if operator.op in ("CONV_2D", "DEPTHWISE_CONV_2D") and len(operator.inputs) > 1:
            x, weights = (graph.tensors[index] for index in operator.inputs[:2])
            dilations = (1, *(operator.options.get(f"Dilation{axis}Factor", 1) for axis in "HW"), 1)
            if x.is_quantized and max(dilations) > 2:  # Vela then fills the kernel's gaps with zeros
                spread = [(size - 1) * step + 1 for size, step in zip(weights.shape, dilations, strict=False)]
                yield operator.op, operator.name, "dilated kernel", spread


def _fault_of_operator(operator: Operator) -> str | None:
    label = f"{operator.name} ({operator.op})"
    for name, value in operator.options.items():
        if _POSITIVE.fullmatch(name) and not 1 <= value <= MAX_PARAMETER:
            return f"{label}: its {name} is {value:,}, outside the range of 1 to {MAX_PARAMETER:,}"
        if name == "NumSplits" and value != len(operator.outputs):
            return f"{label}: its {name} is {value:,}, but not its number of outputs"
    return None


def _fault_of_constant(tensor: Tensor) -> str | None:
    if tensor.data is None or tensor.is_packed or tensor.type not in NUMPY_TYPES:
        return None
    if len(tensor.data) < math.prod(tensor.shape) * np.dtype(tensor.type).itemsize:
        return (
            f"'{tensor.name}' has {len(tensor.data):,} bytes, too few for {tensor.type}{list(tensor.shape)}"
        )
    return None
