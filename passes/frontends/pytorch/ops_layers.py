"""Matrix products, normalizations, embeddings and attention."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from hilt.passes.graph.helpers import rank_of, shape_of

from .builder import Builder, Value, maps, onnx_type_of


@maps("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    if rank_of(x) == rank_of(weight) == 2:
        return g.op("Gemm", x, weight, bias, transB=1)
    product = g.op("MatMul", x, g.op("Transpose", weight, perm=[1, 0]) if rank_of(weight) == 2 else weight)
    return product if bias is None else g.op("Add", product, bias)


@maps("matmul", "mm", "bmm", "mv", "dot")
def matmul(g: Builder, x: Value, y: Value) -> Value:
    return g.op("MatMul", x, y)


@maps("addmm", "baddbmm")
def add_product(g: Builder, bias: Value, x: Value, y: Value, beta: float, alpha: float) -> Value:
    if beta == 0:  # Then even a NaN in the bias is ignored.
        return g.scale(matmul(g, x, y), alpha)
    if rank_of(x) == 2 and g.dtype.is_floating_point():
        return g.op("Gemm", x, y, bias, alpha=float(alpha), beta=float(beta))
    return g.op("Add", g.scale(matmul(g, x, y), alpha), g.scale(bias, beta))


@maps("embedding")
def embedding(g: Builder, table: Value, indices: Value, *_: object) -> Value:
    return g.op("Gather", table, indices, axis=0)


def _affine(
    g: Builder, weight: Value | None, bias: Value | None, shape: Sequence[int]
) -> tuple[Value, Value]:
    return weight or g.constant(np.ones(shape)), bias or g.constant(np.zeros(shape))


@maps("batch_norm")
def batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: object,
) -> Value:
    weight, bias = _affine(g, weight, bias, g.shape[1:2])
    if mean is None:  # A layer that tracks no statistics takes them from the batch.
        axes = g.ints([0, *range(2, rank_of(x))])
        centred = g.op("Sub", x, g.op("ReduceMean", x, axes))
        mean = g.op("ReduceMean", x, axes, keepdims=0)
        variance = g.op("ReduceMean", g.op("Mul", centred, centred), axes, keepdims=0)
    return g.op("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(eps))


@maps("_native_batch_norm_legit_no_training")
def inference_batch_norm(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> Value:
    return batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)


@maps("instance_norm")
def instance_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    *_: object,
) -> Value:
    if not use_input_stats:
        return batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)
    return g.op("InstanceNormalization", x, *_affine(g, weight, bias, g.shape[1:2]), epsilon=float(eps))


@maps("group_norm")
def group_norm(
    g: Builder, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float, *_: object
) -> Value:
    weight, bias = _affine(g, weight, bias, g.shape[1:2])
    return g.op("GroupNormalization", x, weight, bias, num_groups=groups, epsilon=float(eps))


@maps("layer_norm", "native_layer_norm")
def layer_norm(
    g: Builder, x: Value, shape: list[int], weight: Value | None, bias: Value | None, eps: float, *_: object
) -> Value:
    weight = weight or g.constant(np.ones(shape))
    return g.op("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=float(eps))


@maps("rms_norm")
def rms_norm(g: Builder, x: Value, shape: list[int], weight: Value | None, eps: float | None) -> Value:
    if eps is None:  # That of the type in which PyTorch computes.
        eps = float(np.finfo(np.float64 if g.dtype == ir.DataType.DOUBLE else np.float32).eps)
    weight = weight or g.constant(np.ones(shape))
    return g.op("RMSNormalization", x, weight, axis=-len(shape), epsilon=float(eps))


@maps("scaled_dot_product_attention")
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Value:
    *_, rows, width = shape_of(query)
    columns, key_rank = shape_of(key)[-2], rank_of(key)
    if grouped:
        key, value = (_repeat_heads(g, tensor, shape_of(query)[-3]) for tensor in (key, value))
    scores = g.op("MatMul", query, g.swap_axes(key, key_rank, -1, -2))
    scores = g.scale(scores, 1 / math.sqrt(width) if scale is None else scale)
    if causal:
        scores = g.op("Add", scores, g.constant(np.triu(np.full((rows, columns), -np.inf), 1)))
    if mask is None:
        return g.op("MatMul", g.op("Softmax", scores, axis=-1), value)

    zero, never = g.constant(0), g.constant(-np.inf)
    bias = g.op("Where", mask, zero, never) if onnx_type_of(mask) == ir.DataType.BOOL else g.cast(mask)
    # For a row that may attend to nothing PyTorch gives zeros, where Softmax would give NaN.
    attends = g.op("Greater", g.op("ReduceMax", bias, g.ints([-1])), never)
    weights = g.op("Softmax", g.op("Add", scores, g.op("Where", attends, bias, zero)), axis=-1)
    return g.op("Mul", g.op("MatMul", weights, value), g.op("Cast", attends, to=int(g.dtype)))


def _repeat_heads(g: Builder, tensor: Value, wanted: int) -> Value:
    *batch, heads, length, width = shape_of(tensor)
    if heads == wanted:
        return tensor
    spread = g.reshape(tensor, [*batch, heads, 1, length, width])
    spread = g.expand(spread, [*batch, heads, wanted // heads, length, width])
    return g.reshape(spread, [*batch, wanted, length, width])
