"""What is wrong with a TFLite model whatever runs it. Vela and the interpreters take much on trust."""

import math
import re

import numpy as np

from ...errors import InputError, Refusal, UnsupportedModel
from ...limits import TooLarge, check_shape
from .model import Operator, Tensor, TfliteModel
from .weights import NUMPY_TYPES

_POSITIVE = re.compile(r"Stride[DHW]|Dilation[DHW]Factor|Filter(Height|Width)|BlockSize")


def check_model(model: TfliteModel) -> None:
    for graph in model.subgraphs:
        faults = [*map(_fault_of_operator, graph.operators), *map(_fault_of_constant, graph.tensors)]
        if fault := next(filter(None, faults), None):
            raise InputError(f"{model.path} is not a valid TFLite model ({fault}); convert it again")
        for tensor in graph.tensors:
            try:
                check_shape(tensor.shape if tensor.data is None else (), "data")
            except TooLarge as error:
                refusal = Refusal("tensor", tensor.name, str(error))
                raise UnsupportedModel("hilt", [refusal], TooLarge.CURE) from None


def _fault_of_operator(operator: Operator) -> str | None:
    for name, value in operator.options.items():
        if _POSITIVE.fullmatch(name) and value < 1:
            return f"{operator.name} ({operator.op}): its {name} is {value:,}, and must be 1 or more"
        if name == "NumSplits" and value != len(operator.outputs):
            return f"{operator.name} ({operator.op}): its {name} is {value:,}, but not its number of outputs"
    return None


def _fault_of_constant(tensor: Tensor) -> str | None:
    if tensor.data is None or tensor.is_packed or tensor.type not in NUMPY_TYPES:
        return None
    if len(tensor.data) < math.prod(tensor.shape) * np.dtype(tensor.type).itemsize:
        return (
            f"'{tensor.name}' has {len(tensor.data):,} bytes, too few for {tensor.type}{list(tensor.shape)}"
        )
    return None
