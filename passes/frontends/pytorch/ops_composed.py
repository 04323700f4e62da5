"""Rarer ops that torch.onnx cannot translate, in terms of commoner ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .builder import Unmapped
from .composite import composes, decomposes

decomposes("hstack", "vstack", "dstack", "column_stack", "row_stack", "mvlgamma", "special_multigammaln")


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


@composes("rrelu")
def random_relu(x: Tensor, least: float, most: float, *_: object) -> Tensor:
    """In training mode it has been refused by now."""
    return torch.nn.functional.leaky_relu(x, (least + most) / 2)


@composes("cross_entropy_loss")
def cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    axis = min(1, x.ndim - 1)
    classes, spread = x.shape[axis], (-1, *[1] * (x.ndim - 1 - axis))
    weight = (torch.ones(classes, dtype=x.dtype) if weight is None else weight).reshape(spread)
    if target.shape == x.shape:
        shares, counted = target * (1 - smoothing) + smoothing / classes, torch.tensor(x.numel() // classes)
    else:
        is_kept = target.unsqueeze(axis) != ignored
        is_right = (target.unsqueeze(axis) == torch.arange(classes).reshape(spread)) & is_kept
        shares = is_right.to(x.dtype) * (1 - smoothing) + is_kept.to(x.dtype) * (smoothing / classes)
        counted = (is_right * weight).sum()
    losses = -torch.where(shares == 0, 0, shares * weight * x.log_softmax(axis)).sum(axis)
    return [losses, losses.sum() / counted, losses.sum()][reduction]


@composes("embedding_bag.padding_idx")
def embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> Tensor:
    _, mode, _, weights, has_last_offset, padding = options
    places, rows = torch.arange(len(indices)), table.index_select(0, indices)
    ends = offsets[1:] if has_last_offset else torch.cat([offsets[1:], torch.tensor([len(indices)])])
    is_in = (offsets[: len(ends), None] <= places) & (places < ends[:, None])
    is_in = is_in if padding is None else is_in & (indices != padding % len(table))
    if mode == 2:
        largest = torch.where(is_in[..., None], rows, rows.amin(0)).amax(1)
        return torch.where(is_in.any(1, keepdim=True), largest, 0)
    shares = is_in.to(table.dtype) if weights is None else is_in * weights
    return (shares / shares.sum(1, keepdim=True).clamp_min(1) if mode == 1 else shares) @ rows


def _along_both_axes(x: Tensor, resize: Callable[[Tensor, int], Tensor]) -> Tensor:
    """A resize is linear along each axis, so what it makes of an identity matrix holds its weights."""
    if not x.is_floating_point():
        raise Unmapped
    rows, columns = (resize(torch.eye(x.shape[2 + axis])[None, None], axis)[0, 0] for axis in (0, 1))
    return rows.mT.to(x.dtype) @ (x @ columns.to(x.dtype))


def _antialiased(op: Any, x: Tensor, sizes: Sequence[int], aligned: bool, factors: Sequence[float]) -> Tensor:
    def resize(eye: Tensor, axis: int) -> Any:
        return op(eye, sizes and [eye.shape[2], sizes[axis]], aligned, factors and [1.0, factors[axis]])

    return _along_both_axes(x, resize)


def _antialiased_to(op: Any, x: Tensor, sizes: Sequence[int], aligned: bool, *scales: float | None) -> Tensor:
    return _along_both_axes(
        x, lambda eye, axis: op(eye, [eye.shape[2], sizes[axis]], aligned, None, scales[axis])
    )


for _kind in ("bilinear", "bicubic"):
    _op = getattr(torch.ops.aten, f"_upsample_{_kind}2d_aa")
    composes(f"_upsample_{_kind}2d_aa.vec")(partial(_antialiased, _op.vec))
    composes(f"_upsample_{_kind}2d_aa")(partial(_antialiased_to, _op.default))
