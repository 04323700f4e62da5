"""Sorting, searching and running extremes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir
import torch
from torch import Tensor

from hilt.passes.graph.helpers import shape_of

from .builder import Builder, Value, maps, onnx_type_of
from .composite import composes

_Pair = tuple[Tensor, Tensor]


@maps("topk")
def top(g: Builder, x: Value, count: int, axis: int, largest: bool, *_: object) -> Sequence[Value]:
    if not shape_of(x) or 0 in g.shape:
        return [g.expand(x, g.shape) if not shape_of(x) else g.slice(x, axis, 0, 0), _zeros(g)]
    is_bool = onnx_type_of(x) == ir.DataType.BOOL
    operands = g.cast(x, ir.DataType.INT32) if is_bool else x, g.ints([count])
    values, indices = g.many("TopK", operands, {"axis": axis, "largest": int(largest)}, 2)
    return [g.cast(values) if is_bool else values, indices]


def _zeros(g: Builder) -> Value:
    return g.constant(torch.zeros(g.shape).numpy(), ir.DataType.INT64)


def _size(x: Tensor, axis: int) -> int:
    return x.shape[axis] if x.ndim else 1


@composes("sort")
def sort(x: Tensor, axis: int, descending: bool) -> _Pair:
    """TopK keeps equal values in their order."""
    values, indices = x.topk(_size(x, axis), axis, descending)
    return values, indices


composes("sort.stable")(lambda x, stable, axis, descending: sort(x, axis, descending))
composes("argsort")(lambda x, axis, descending: sort(x, axis, descending)[1])
composes("argsort.stable")(lambda x, stable, axis, descending: sort(x, axis, descending)[1])
composes("msort")(lambda x: sort(x, 0, False)[0])


@composes("kthvalue")
def kth(x: Tensor, k: int, axis: int, *_: object) -> list[Tensor]:
    return [each.narrow(axis, k - 1, 1) for each in x.reshape(x.shape or [1]).topk(k, axis, False)]


@composes("median.dim")
def median(x: Tensor, axis: int, *_: object) -> list[Tensor]:
    """The lower of two."""
    return kth(x, (_size(x, axis) + 1) // 2, axis)


composes("median")(lambda x: median(x.flatten(), 0)[0])


@composes("nanmedian.dim")
def median_of_numbers(x: Tensor, axis: int, *_: object) -> _Pair:
    x = x.reshape(x.shape or [1])
    numbers = torch.where(x == x, x, math.inf) if x.is_floating_point() else x
    middle = ((x == x).sum(axis, keepdim=True) - 1).clamp_min(0) // 2
    indices = sort(numbers, axis, False)[1].gather(axis, middle)
    return x.gather(axis, indices), indices


composes("nanmedian")(lambda x: median_of_numbers(x.flatten(), 0)[0])


@composes("aminmax")
def extremes(x: Tensor, axis: int | None, *_: object) -> _Pair:
    axes = [] if axis is None else [axis]
    return x.amin(axes), x.amax(axes)


@composes("searchsorted.Tensor", "searchsorted.Scalar")
def search(
    edges: Tensor, x: Tensor | float, _: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    """A count needs no order, so `sorter` changes nothing. NaN lies beyond every edge."""
    x = x[..., None] if isinstance(x, Tensor) else x
    edges = edges if edges.ndim == 1 else edges[..., None, :]
    return (~(edges > x if right or side == "right" else edges >= x)).sum(-1)


composes("bucketize.Tensor", "bucketize.Scalar")(
    lambda x, edges, narrow, right: search(edges, x, narrow, right, None, None)
)


@composes("isin.Tensor_Tensor", "isin.Tensor_Scalar")
def is_in(x: Tensor, members: Tensor | float, _: bool, invert: bool) -> Tensor:
    found = (x[..., None] == (members.flatten() if isinstance(members, Tensor) else members)).any(-1)
    return ~found if invert else found


def _scan(
    combine: Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]], axis: int, *running: Tensor
) -> Sequence[Tensor]:
    """Each round doubles how far back a position has looked."""
    size = _size(running[0], axis)
    for reach in (2**power for power in range(math.ceil(math.log2(max(size, 1))))):
        earlier, later = ([x.narrow(axis, start, size - reach) for x in running] for start in (0, reach))
        pairs = zip(running, combine(earlier, later), strict=True)
        running = tuple(torch.cat([x.narrow(axis, 0, reach), rest], axis) for x, rest in pairs)
    return running


@composes("cumprod")
def running_product(x: Tensor, axis: int, dtype: torch.dtype | None) -> Sequence[Tensor]:
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    return _scan(lambda earlier, later: [earlier[0] * later[0]], axis, x)


@composes("logcumsumexp")
def running_log_sum(x: Tensor, axis: int) -> Sequence[Tensor]:
    return _scan(lambda earlier, later: [torch.stack([*earlier, *later]).logsumexp(0)], axis, x)


def _running_extreme(wins: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Sequence[Tensor]:
    """Of equal values the last wins, and NaN beats all."""

    def combine(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
        is_later = wins(later[0], earlier[0]) | (later[0] != later[0])
        return [torch.where(is_later, *pair) for pair in zip(later, earlier, strict=True)]

    x = x.reshape(x.shape or [1])
    places = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)).expand(x.shape)
    return _scan(combine, axis, x, places)


composes("cummax")(partial(_running_extreme, torch.ge))
composes("cummin")(partial(_running_extreme, torch.le))
