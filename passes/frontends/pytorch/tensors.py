"""Between torch tensors and NumPy arrays."""

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype

from hilt.passes.base.program import Array

PLAIN = (torch.Tensor, torch.nn.Parameter)
"""Any other class of tensor may change what an op does."""

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16}


def to_numpy(tensor: torch.Tensor) -> Array:
    """Shares the tensor's memory where it can."""
    dtype = from_torch_dtype(tensor.dtype).numpy()
    if dtype.isbuiltin == 1:
        return tensor.numpy(force=True)
    # torch does not hand bfloat16 or 8-bit floats to NumPy.
    return tensor.detach().view(_SAME_WIDTH[dtype.itemsize]).numpy(force=True).view(dtype)


def to_torch(array: Array) -> torch.Tensor:
    """Always a copy, since a model may write to its inputs."""
    copy = np.array(array, order="C")
    if copy.dtype.isbuiltin == 1:
        return torch.from_numpy(copy)
    return torch.from_numpy(copy.view(f"i{copy.itemsize}")).view(
        to_torch_dtype(ir.DataType.from_numpy(copy.dtype))
    )
