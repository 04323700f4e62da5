"""Modules that are prepared for quantization and not converted. Their scales count as they are now."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from hilt.passes.base.errors import InputError


def stop_observing(copy: Module) -> None:
    """eval() leaves observers on, and a run would then fit the scales to the checked input."""
    for path, module in copy.named_modules():
        if _is_fake_quantizer(module):
            _require_calibration(path, module)
            module.observer_enabled = torch.zeros_like(module.get_buffer("observer_enabled"))


def make_traceable(copy: Module) -> None:
    """Their own code branches on the values of buffers, which no tracer can follow."""
    for module in copy.modules():
        if _is_fake_quantizer(module):
            module.forward = _frozen(module)
        elif _is_of_class(module, "ObserverBase") and not _is_of_class(module, "PlaceholderObserver"):
            module.forward = lambda x: x


def has_quantizers(model: Module) -> bool:
    """Observers too. A run of the untouched model writes to them."""
    return any(_is_of_class(each, "ObserverBase") for each in model.modules())


def fused_grid(least: Tensor, most: Tensor, low: int, high: int, is_symmetric: bool) -> tuple[Tensor, Tensor]:
    """A fused quantizer works its scales and zero points out anew in each run, whatever it has stored."""
    count, off, on = least.numel(), torch.tensor([0]), torch.tensor([1])
    grid = torch.ones(count), torch.zeros(count, dtype=torch.int32)
    least, most = (each.float().reshape(count).clone() for each in (least, most))
    torch.fused_moving_avg_obs_fake_quant(
        torch.zeros(count, 1), off, on, least, most, *grid, 0.0, low, high, 0, True, is_symmetric
    )
    return grid


def _is_of_class(module: Module, name: str) -> bool:
    """By name, since torchao has classes of its own."""
    return any(each.__name__ == name and each.__module__.startswith("torch") for each in type(module).__mro__)


def _is_fake_quantizer(module: Module) -> bool:
    return hasattr(module, "activation_post_process") and _is_of_class(module, "FakeQuantize")


def _require_calibration(path: str, module: Any) -> None:
    least = getattr(module.activation_post_process, "min_val", None)
    is_unset = bool((module.scale == 1).all() and (module.zero_point == 0).all())
    is_unset |= _is_of_class(module, "FusedMovingAvgObsFakeQuantize")
    if module.fake_quant_enabled[0] and least is not None and is_unset and not least.isfinite().any():
        raise InputError(
            f"the fake quantizer '{path}' has seen no data, so it has no scale; train the model, or run it "
            "on some samples, before you check it"
        )


def _frozen(module: Any) -> Any:
    if not module.fake_quant_enabled[0]:
        return lambda x: x
    observer = module.activation_post_process
    limits = {"quant_min": observer.quant_min, "quant_max": observer.quant_max}
    if _is_of_class(module, "FusedMovingAvgObsFakeQuantize") and observer.min_val.numel():
        module.scale, module.zero_point = fused_grid(
            observer.min_val,
            observer.max_val,
            observer.quant_min,
            observer.quant_max,
            module.is_symmetric_quant,
        )
    if not module.is_per_channel:
        grid = {"scale": float(module.scale), "zero_point": int(module.zero_point)}
        return partial(torch.fake_quantize_per_tensor_affine, **grid, **limits)

    def per_channel(x: Tensor) -> Tensor:
        return torch.fake_quantize_per_channel_affine(
            x, module.scale, module.zero_point, module.ch_axis, **limits
        )

    return per_channel
