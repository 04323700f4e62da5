"""The tensors of a TOSA graph under construction."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.base.storage import BOOL, FP16, FP32, INT8, INT16, INT32, DType, Grid
from hilt.passes.graph.helpers import Shape

# TOSA has neither unsigned nor 64-bit integers; the program's ports refuse values that do not fit.
_STORAGE = {
    ir.DataType.BOOL: BOOL,
    ir.DataType.INT8: INT8,
    ir.DataType.INT16: INT16,
    ir.DataType.INT32: INT32,
    ir.DataType.INT64: INT32,
    ir.DataType.UINT8: INT32,
    ir.DataType.UINT16: INT32,
    ir.DataType.UINT32: INT32,
    ir.DataType.UINT64: INT32,
    ir.DataType.FLOAT16: FP16,
    ir.DataType.FLOAT: FP32,
}


def storage_type(value: ir.Value) -> DType:
    """The TOSA type that holds an ONNX value."""
    if value.dtype not in _STORAGE:
        raise Refused(f"TOSA has no tensors of {str(value.dtype).lower()}")
    return _STORAGE[value.dtype]


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Shape
    dtype: DType
    name: str = ""
    data: Array | None = field(default=None, repr=False)
    """A constant has this and no name: it is written to the graph only when an operator reads it."""

    scale: float = 1.0
    zero_point: int = 0
    channel_scales: Array | None = None
    """Of weights that have one scale per output channel."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def grid(self) -> Grid:
        return Grid(self.dtype, self.scale, self.zero_point)


def constant(data: Any, dtype: DType) -> Tensor:
    array = np.asarray(data, dtype)
    return Tensor(array.shape, dtype, data=array)
