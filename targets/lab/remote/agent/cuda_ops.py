"""Each op of a float graph in PyTorch. Only the child process that runs models imports this file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Node = Any
"""A dict: the op's attributes, its inputs that are shapes or axes, and its result's `shape` and `dtype`."""


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda node, *inputs: function(*inputs)


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda node, *inputs: reduce(function, inputs)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else torch.clamp(x, low, high)


def _mean(node: Node, x: Tensor) -> Tensor:
    if x.is_floating_point():
        return x.mean(node["axes"], keepdim=True)
    total = x.sum(node["axes"], keepdim=True)
    return torch.div(total, x.numel() // total.numel(), rounding_mode="trunc")


def _product(node: Node, x: Tensor) -> Tensor:
    return reduce(lambda part, axis: part.prod(axis, keepdim=True), node["axes"], x)


def _concat(node: Node, *parts: Tensor) -> Tensor:
    return torch.cat(parts, node["axis"])


def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    size, flat = x.shape[node["axis"]], indices.reshape(-1).long()
    # On a GPU a bad index is an assertion that spoils the process for all later programs.
    if ((flat < -size) | (flat >= size)).any():
        raise IndexError(f"an index lies outside its axis of {size}")
    return x.index_select(node["axis"], flat % size).reshape(node["shape"])


def _slice(node: Node, x: Tensor) -> Tensor:
    """PyTorch has no negative step."""
    for first, axis, step in zip(node["starts"], node["axes"], node["steps"]):
        last = first + (node["shape"][axis] - 1) * step
        x = x[(slice(None),) * axis + (slice(min(first, last), max(first, last) + 1, abs(step)),)]
        if step < 0:
            x = x.flip(axis)
    return x


def _halves(pads: Sequence[int]) -> tuple[list[int], list[int]]:
    return list(pads[: len(pads) // 2]), list(pads[len(pads) // 2 :])


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Tensor:
    """Pads the last axes. A negative amount crops."""
    amounts = [side[axis] for axis in reversed(range(len(before))) for side in (before, after)]
    return functional.pad(x, amounts, value=fill) if any(amounts) else x


def _pad(node: Node, x: Tensor, fill: Tensor) -> Tensor:
    result = fill.expand(node["shape"]).clone()
    result[tuple(slice(node["pads"][axis], node["pads"][axis] + x.shape[axis]) for axis in range(x.ndim))] = x
    return result


def _for_rank(name: str, x: Tensor) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, f"{name}{x.ndim - 2}d")
    return function


def _conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    before, after = _halves(node["pads"])
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    return _for_rank("conv", x)(x, weight, bias, node["strides"], before, node["dilations"], node["group"])


def _conv_transpose(node: Node, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    whole = _for_rank("conv_transpose", x)(
        x, weight, stride=node["strides"], groups=node["group"], dilation=node["dilations"]
    )
    before, _ = _halves(node["pads"])
    after = [node["shape"][axis] + cut - whole.shape[axis] for axis, cut in enumerate(before, start=2)]
    return _padded(whole, [-cut for cut in before], after) + bias.reshape(-1, *[1] * len(before))


def _max_pool(node: Node, x: Tensor) -> Tensor:
    padded = _padded(x if x.is_floating_point() else x.float(), *_halves(node["pads"]), -float("inf"))
    return _for_rank("max_pool", x)(padded, node["kernel_shape"], node["strides"])


def _average_pool(node: Node, x: Tensor) -> Tensor:
    """Padding does not count."""
    pool = partial(_for_rank("avg_pool", x), kernel_size=node["kernel_shape"], stride=node["strides"])
    if not any(node["pads"]):
        return pool(x)
    pads, x = _halves(node["pads"]), x.float()
    return pool(_padded(x, *pads)) / pool(_padded(torch.ones_like(x[:1, :1]), *pads))


def _layer_norm(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, node["epsilon"])


def _rms_norm(node: Node, x: Tensor, weight: Tensor) -> Tensor:
    """PyTorch has its own only from 2.4, and at first that one squared in fp16, which overflows."""
    x = x.float()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + node["epsilon"]) * weight


def _normalize(node: Node, x: Tensor) -> Tensor:
    x = x.float()
    squares = x.square().sum(-1, keepdim=True)
    return x / torch.sqrt(node["weight"] * squares + node["epsilon"]).clamp(min=node["floor"])


_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseNot": torch.bitwise_not,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Ceil": torch.ceil,
    "Clip": _clip,
    "Cos": torch.cos,
    "Div": _divide,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Log": torch.log,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
    "Xor": torch.logical_xor,
    "hilt.Linear": functional.linear,
}

_WITH_ATTRIBUTES: dict[str, Callable[..., Tensor]] = {
    "ArgMax": lambda node, x: x.argmax(node["axis"], keepdim=True),
    "AveragePool": _average_pool,
    "Cast": lambda node, x: x,
    "Concat": _concat,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Elu": lambda node, x: functional.elu(x, node["alpha"]),
    "Gather": _gather,
    "Identity": lambda node, x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, node["alpha"]),
    "LogSoftmax": lambda node, x: x.log_softmax(node["axis"]),
    "Max": _variadic(torch.maximum),
    "MaxPool": _max_pool,
    "Min": _variadic(torch.minimum),
    "Pad": _pad,
    "RMSNormalization": _rms_norm,
    "ReduceMax": lambda node, x: x.amax(node["axes"], keepdim=True),
    "ReduceMean": _mean,
    "ReduceMin": lambda node, x: x.amin(node["axes"], keepdim=True),
    "ReduceProd": _product,
    "ReduceSum": lambda node, x: x.sum(node["axes"], keepdim=True),
    "Reshape": lambda node, x: x.reshape(node["shape"]),
    "Slice": _slice,
    "Softmax": lambda node, x: x.softmax(node["axis"]),
    "Tile": lambda node, x: x.repeat(node["repeats"]),
    "Transpose": lambda node, x: x.permute(node["perm"]),
    "hilt.Normalize": _normalize,
}

OPS: dict[str, Callable[..., Tensor]] = {
    **{op: _plain(function) for op, function in _PLAIN.items()},
    **_WITH_ATTRIBUTES,
}
"""`op(node, *inputs)`. The interpreter converts each result to the node's type."""
