"""Rarer ops that torch.onnx cannot translate, in terms of commoner ones."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .composite import composes, decomposes

decomposes("hstack", "vstack", "dstack", "column_stack", "row_stack")


def _unless_nan(extreme: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return extreme(torch.where(x == x, x, y), torch.where(y == y, y, x))


composes("fmax")(partial(_unless_nan, torch.maximum))
composes("fmin")(partial(_unless_nan, torch.minimum))


@composes("hypot")
def hypotenuse(x: Tensor, y: Tensor) -> Tensor:
    """In float32, where the squares of halves do not overflow."""
    x, y = (each.to(torch.promote_types(each.dtype, torch.float32)) for each in (x, y))
    return (x * x + y * y).sqrt()


@composes("signbit")
def sign_bit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


@composes("copysign.Tensor", "copysign.Scalar")
def copy_sign(x: Tensor, sign: Tensor | float) -> Tensor:
    size = (x if x.is_floating_point() else x.float()).abs()
    if isinstance(sign, Tensor):
        return torch.where(sign_bit(sign), -size, size)
    return size * math.copysign(1, sign)


@composes("cdist", "_cdist_forward")
def distances(x: Tensor, y: Tensor, order: float, *_: object) -> Tensor:
    result: Tensor = torch.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], order, -1)
    return result


@composes("pdist", "_pdist_forward")
def distances_within(x: Tensor, order: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    result: Tensor = torch.linalg.vector_norm(x.index_select(0, first) - x.index_select(0, second), order, -1)
    return result


@composes("diagonal_scatter")
def put_diagonal(x: Tensor, values: Tensor, *diagonal: int) -> Tensor:
    sources = torch.arange(x.numel()).reshape(x.shape)
    sources.diagonal(*diagonal).copy_(x.numel() + torch.arange(values.numel()).reshape(values.shape))
    return torch.cat([x.flatten(), values.flatten()]).index_select(0, sources.flatten())


@composes("put")
def put(x: Tensor, indices: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    return x.flatten().index_put((indices.flatten(),), values.flatten(), accumulate)


@composes("index_reduce")
def index_reduce(
    x: Tensor, axis: int, indices: Tensor, values: Tensor, how: str, include_self: bool
) -> Tensor:
    x, values = (each.reshape(each.shape or [1]) for each in (x, values))
    indices = indices.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)).expand(values.shape)
    return x.scatter_reduce(axis, indices, values, how, include_self=include_self)
