"""The NPU multiplies eight channels at a time, and Vela leaves a TOSA convolution of fewer as it is.

At a stride of 2, two neighbours in a row can be one position with twice the channels. That is only a
RESHAPE, and about halves the kernel's width.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor

VELA_VERSIONS = ("5.2.0",)

_MOST_CHANNELS, _FEWEST_ROWS = 4, 3
"""A flatter kernel, or a longer stride down the rows, waits for memory, and the RESHAPE then costs cycles."""


class StrideInChannels(Ops):
    def emit(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any] = (),
    ) -> Tensor:
        if op == "CONV2D":
            (x, weight, *rest), ((top, bottom, left, _), strides, dilations, *others) = inputs, attributes
            assert isinstance(x, Tensor)
            assert isinstance(weight, Tensor)
            batch, height, width, channels = x.shape
            is_plain = weight.data is not None and not weight.zero_point and list(dilations) == [1, 1]
            gains = channels <= _MOST_CHANNELS and weight.shape[1] >= _FEWEST_ROWS and strides[0] <= 2
            if is_plain and gains and batch == 1 and strides[1] == 2 and not width % 2:
                taps, before = (left % 2 + weight.shape[2] + 1) // 2, (left + 1) // 2
                after = shape[2] - 1 + taps - before - width // 2
                if taps < weight.shape[2] and 0 <= min(before, after) <= max(before, after) < taps:
                    pairs = self.reshape(x, (1, height, width // 2, 2 * channels))
                    geometry = [top, bottom, before, after], [strides[0], 1], dilations
                    inputs, attributes = [pairs, _paired(weight, left % 2, taps), *rest], [*geometry, *others]
        return super().emit(op, inputs, shape, dtype, attributes)


def _paired(weight: Tensor, lead: int, taps: int) -> Tensor:
    """With zeros for the neighbours that the kernel does not cover."""
    filters, height, width, _ = weight.shape
    padded = np.pad(np.asarray(weight.data), [(0, 0), (0, 0), (lead, 2 * taps - width - lead), (0, 0)])
    data = padded.reshape(filters, height, taps, -1)
    return replace(weight, shape=data.shape, data=data)
