"""The types that a device stores, and what a quantized one stands for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .program import Array, Quantization

DType = np.dtype[Any]

BOOL, INT8, INT16, INT32 = np.dtype(bool), np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32)
INT48 = np.dtype(np.int64)
FP16, FP32 = np.dtype(np.float16), np.dtype(np.float32)


@dataclass(frozen=True)
class Grid:
    """The real numbers that a quantized tensor can hold."""

    dtype: DType
    scale: float
    zero_point: int

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, self.zero_point)

    def quantize(self, real: Array | float) -> Array:
        return self.quantization.quantize(np.asarray(real), self.dtype)
