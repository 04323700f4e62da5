"""What may be quantized, and what may enter a range."""

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..graph.helpers import is_float, produced_by

LARGEST_QUANTIZED = 3.4028235e15
"""A larger magnitude stands for infinity. The limit is that of ExecuTorch's Arm annotator."""

SMALLEST_MASK = 1e4
"""Masks of -10,000 or -1e9 could be quantized, but would leave no steps for the logits."""


def is_enormous(array: Array) -> Array:
    """Which values never enter a range: the enormous, the infinite and NaN."""
    return np.asarray(~(np.abs(array) <= np.float32(LARGEST_QUANTIZED)))


def is_quantizable(value: ir.Value) -> bool:
    """Indices, masks and shapes stay as they are, and so does what the model has quantized itself."""
    return is_float(value) and not produced_by(value, "DequantizeLinear")
