"""Modules that torch.ao.quantization has converted. Each kernel is a float op between quantizers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .builder import mapping_of
from .exported import results_of, schema_of

aten = torch.ops.aten

OnFloats = Callable[..., Tensor]
"""`call(op, *args)` runs an ATen op on floats, and records it."""

_STORED = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_QUANTIZING = ("aten::quantize_per_tensor", "aten::quantize_per_channel", "aten::dequantize")


def is_converted(module: torch.nn.Module) -> bool:
    """Whether it has quantized tensors, which torch.export cannot trace."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return any(node.target is torch.quantize_per_tensor for each in graphs for node in each.nodes) or any(
        ".quantized." in type(each).__module__
        and ".reference." not in type(each).__module__
        and "FloatFunctional" not in type(each).__name__
        for each in module.modules()
    )


def is_quantized_call(op: Any, args: Sequence[Any]) -> bool:
    is_named = schema_of(op).name in _QUANTIZING or op.namespace == "quantized"
    flat = (x for each in args for x in (each if isinstance(each, list | tuple) else [each]))
    return is_named or any(isinstance(x, Tensor) and x.is_quantized for x in flat)


def in_floats(
    call: OnFloats, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any
) -> list[Tensor] | None:
    """What stands for each tensor of `result`, from `args` in floats. None if the op is not known."""
    name = schema_of(op).name
    if name in _QUANTIZING:
        floats = args[0]
    elif op.namespace == "quantized":
        base = name.removeprefix("quantized::")
        base = base if base in _FORMS else base.removesuffix("_relu")
        if base not in _FORMS:
            return None
        named = dict(zip((each.name for each in schema_of(op).arguments), args, strict=False)) | kwargs
        defaults = {each.name: each.default_value for each in schema_of(op).arguments}
        floats = _FORMS[base](call, *(defaults | named).values())
        floats = floats if name.endswith(base) else call(aten.relu.default, floats)
    elif mapping_of(op):
        first = call(aten.clone.default, args[0]) if schema_of(op).is_mutable else args[0]
        floats = call(op, first, *args[1:], **kwargs)
    else:
        return None
    pairs = zip(results_of(floats), results_of(result), strict=True)
    return [_rounded(call, x, real) if real.is_quantized else x for x, real in pairs]


def weights(call: OnFloats, stored: Tensor) -> Tensor:
    return _rounded(call, stored.dequantize(), stored)


def _rounded(call: OnFloats, x: Tensor, like: Tensor) -> Tensor:
    limits = torch.iinfo(_STORED[like.dtype])
    if like.qscheme() == torch.per_tensor_affine:
        op, grid = aten.fake_quantize_per_tensor_affine.default, (like.q_scale(), like.q_zero_point())
        return call(op, x, *grid, limits.min, limits.max)
    grids = like.q_per_channel_scales().float(), like.q_per_channel_zero_points().int()
    op = aten.fake_quantize_per_channel_affine.default
    return call(op, x, *grids, like.q_per_channel_axis(), limits.min, limits.max)


def _conv(axes: int, call: OnFloats, x: Tensor, packed: Any, *_: object) -> Any:
    """A 1-D layer is packed as a 2-D one with a height of 1."""
    stored, bias = packed.unpack()
    kernel = weights(call, stored)
    kernel = call(aten.squeeze.dim, kernel, 2) if kernel.ndim > axes + 2 else kernel
    stride, padding, dilation, extra = (
        each[-axes:]
        for each in (packed.stride(), packed.padding(), packed.dilation(), packed.output_padding())
    )
    geometry = stride, padding, dilation, packed.transpose(), extra, packed.groups()
    return call(aten.convolution.default, x, kernel, bias, *geometry)


def _linear(call: OnFloats, x: Tensor, packed: Any, *_: object) -> Any:
    stored, bias = torch.ops.quantized.linear_unpack(packed)
    return call(aten.linear.default, x, weights(call, stored), bias)


def _batch_norm(call: OnFloats, x: Tensor, *parameters: Any) -> Any:
    *tensors, eps, _, _ = parameters
    return call(aten.batch_norm.default, x, *tensors, False, 0.0, eps, False)


def _binary(op: Any, call: OnFloats, x: Any, y: Any, *_: object) -> Any:
    return call(op, x, y) if isinstance(x, Tensor) else call(op, y, x)


def _first(op: Any, count: int, call: OnFloats, *args: Any) -> Any:
    return call(op, *args[:count])


_FORMS: dict[str, Callable[..., Any]] = {
    **{f"conv{kind}{n}d": partial(_conv, n) for kind in ("", "_transpose") for n in (1, 2, 3)},
    **{f"batch_norm{kind}": _batch_norm for kind in ("", "1d", "2d", "3d")},
    **{
        f"{name}{kind}": partial(_binary, getattr(aten, name).Tensor)
        for name in ("add", "mul")
        for kind in ("", "_scalar")
    },
    "cat": partial(_first, aten.cat.default, 2),
    "celu": lambda call, x, scale, zero, alpha: call(aten.celu.default, x, alpha),
    "clamp": partial(_first, aten.clamp.default, 3),
    "conv2d_add": lambda call, x, y, packed, *_: call(aten.add.Tensor, _conv(2, call, x, packed), y),
    "dropout": lambda call, x, *_: x,
    "elu": lambda call, x, scale, zero, *factors: call(aten.elu.default, x, *factors),
    "group_norm": partial(_first, aten.group_norm.default, 5),
    "hardswish": partial(_first, aten.hardswish.default, 1),
    "instance_norm": lambda call, x, weight, bias, eps, *_: call(
        aten.instance_norm.default, x, weight, bias, None, None, True, 0.0, eps, False
    ),
    "layer_norm": partial(_first, aten.layer_norm.default, 5),
    "leaky_relu": partial(_first, aten.leaky_relu.default, 2),
    "linear": _linear,
    "linear_leaky_relu": lambda call, *args: call(aten.leaky_relu.default, _linear(call, *args), args[-1]),
    "linear_tanh": lambda call, *args: call(aten.tanh.default, _linear(call, *args)),
    "matmul": partial(_first, aten.matmul.default, 2),
    "max_pool1d": partial(_first, aten.max_pool1d.default, 6),
    "max_pool2d": partial(_first, aten.max_pool2d.default, 6),
    "prelu": partial(_first, aten.prelu.default, 2),
    "relu6": partial(_first, aten.relu6.default, 1),
    "sigmoid": partial(_first, aten.sigmoid.default, 1),
    "softmax": partial(_first, aten.softmax.int, 2),
}
