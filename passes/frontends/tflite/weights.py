"""The values of constants."""

import math
from typing import Any

import numpy as np

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array

from .model import ABSENT, Operator, Subgraph, Tensor

NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_HYBRID_OPS = {
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "EMBEDDING_LOOKUP",
    "FULLY_CONNECTED",
    "TRANSPOSE_CONV",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
}


def hybrid_weights(graph: Subgraph, operator: Operator) -> list[int]:
    """The places of the quantized constants among the inputs of an operator that computes in float."""
    if operator.op not in _HYBRID_OPS:
        return []
    return [
        place
        for place, index in enumerate(operator.inputs)
        if index != ABSENT and graph.tensors[index].data is not None and graph.tensors[index].is_quantized
    ]


def dtype_of_tensor(tensor: Tensor) -> np.dtype[Any]:
    if tensor.type not in NUMPY_TYPES:
        raise Refused(f"'{tensor.name}' is {tensor.type}, which hilt does not import")
    return np.dtype(tensor.type)


def stored_values(tensor: Tensor) -> Array:
    if tensor.is_packed:
        raise Refused(f"'{tensor.name}' is sparse or quantized in blocks; convert the model without that")
    data, count = tensor.data or b"", math.prod(tensor.shape)
    if tensor.type == "int4":
        pairs = np.frombuffer(data, np.int8, (count + 1) // 2)
        return np.ravel(np.stack([pairs << 4, pairs], axis=-1) >> 4)[:count].reshape(tensor.shape)
    return np.frombuffer(data, dtype_of_tensor(tensor), count).reshape(tensor.shape)


def scaling(tensor: Tensor) -> tuple[Array, Array]:
    """Scales and zero points, as floats that broadcast over the tensor."""
    shape = [-1 if axis == tensor.quantized_axis else 1 for axis in range(len(tensor.shape))]
    scales, zero_points = (np.array(each, np.float32) for each in (tensor.scales, tensor.zero_points))
    return scales.reshape(shape), zero_points.reshape(shape)


def real_values(tensor: Tensor) -> Array:
    stored = stored_values(tensor).astype(np.float32)
    scales, zero_points = scaling(tensor)
    return np.asarray((stored - zero_points) * scales)
