"""The kernels that quantize and dequantize around a delegate. They need no PyTorch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hilt.passes.base.program import Array, Quantization

from .file import Kernel
from .values import Tensor

_NAMES = {
    f"{library}::{verb}_per_tensor": verb == "quantize"
    for library in ("quantized_decomposed", "cortex_m")
    for verb in ("quantize", "dequantize")
}


@dataclass(frozen=True)
class TorchQuantization(Quantization):
    least: int
    most: int

    def quantize(self, real: Array, dtype: np.dtype[Any]) -> Array:
        """Round as ExecuTorch does: multiply by the inverse in float32, with ties to even."""
        with np.errstate(all="ignore"):
            steps = np.rint(real.astype(np.float32) * (np.float32(1) / np.float32(self.scale)))
            return np.asarray(
                np.clip(steps.astype(np.float64) + self.zero_point, self.least, self.most)
            ).astype(dtype)


class Quantizer(NamedTuple):
    quantizes: bool
    """Or else it dequantizes."""

    grid: TorchQuantization
    operand: Tensor
    result: Tensor

    def apply(self, stored: Array) -> Array:
        if self.quantizes:
            return self.grid.quantize(stored, self.result.dtype)
        return self.grid.dequantize(stored)


def grid_of(
    scale: object, zero_point: object, least: object, most: object, dtype: np.dtype[Any]
) -> TorchQuantization | None:
    """None unless they make one."""
    if not (isinstance(zero_point, int) and isinstance(least, int) and isinstance(most, int)):
        return None
    if not (
        isinstance(scale, float) and 1e-37 < scale < 1e37 and dtype.kind in "iu" and abs(zero_point) < 2**31
    ):
        return None
    limits = np.iinfo(dtype)
    return (
        TorchQuantization(scale, zero_point, least, most)
        if limits.min <= least <= most <= limits.max
        else None
    )


def quantizer_of(call: Kernel) -> Quantizer | None:
    """Both work on the values as they lie in memory."""
    match call.arguments, call.result:
        case [Tensor() as operand, scale, zero_point, least, most, *_], Tensor() as result if (
            call.name in _NAMES
        ):
            real, stored = (operand, result) if _NAMES[call.name] else (result, operand)
            grid = grid_of(scale, zero_point, least, most, stored.dtype)
            if grid and real.dtype == np.float32 and real.shape == stored.shape:
                return Quantizer(_NAMES[call.name], grid, operand, result)
    return None
