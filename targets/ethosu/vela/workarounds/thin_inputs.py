"""The NPU multiplies eight channels at a time, and Vela leaves a TOSA convolution of fewer as it is.

At a stride of 2, two neighbours in a row can be one position with twice the channels. That is only a
RESHAPE, and about halves the kernel's width. After another layer, the RESHAPE often costs more than it gains.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.storage import DType
from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer

VELA_VERSIONS = ("5.2.0",)

_MOST_CHANNELS, _FEWEST_ROWS, _FEWEST_FILTERS = 4, 3, 8
"""A smaller kernel, like one with a longer stride down the rows, waits for memory and gains nothing."""


class StrideInChannels(Ops):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._computed: set[str] = set()
        """The tensors that are more than an input of the program in another layout."""

    def emit(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any] = (),
    ) -> Tensor:
        is_input = isinstance(x := inputs[0], Tensor) and x.data is None and x.name not in self._computed
        if op == "CONV2D" and is_input:
            inputs, attributes = self._in_pairs(inputs, shape[2], attributes) or (inputs, attributes)
        result = super().emit(op, inputs, shape, dtype, attributes)
        if not (is_input and op in ("RESHAPE", "TRANSPOSE")):
            self._computed.add(result.name)
        return result

    def _in_pairs(
        self, inputs: Sequence[Any], positions: int, attributes: Sequence[Any]
    ) -> tuple[list[Any], list[Any]] | None:
        (x, weight, *rest), ((top, bottom, left, _), strides, dilations, *others) = inputs, attributes
        (batch, height, width, channels), (filters, rows, columns, _) = x.shape, weight.shape
        lead, before = left % 2, (left + 1) // 2
        taps = (lead + columns + 1) // 2
        after = positions - 1 + taps - before - width // 2
        is_plain = weight.data is not None and not weight.zero_point and list(dilations) == [1, 1]
        fits = batch == 1 and strides[1] == 2 and not width % 2 and before < taps and 0 <= after < taps
        gains = channels <= _MOST_CHANNELS and rows >= _FEWEST_ROWS and strides[0] <= 2 and taps < columns
        gains = gains and filters >= _FEWEST_FILTERS
        if not (is_plain and fits and gains):
            return None
        # The neighbours that the kernel does not cover get zeros.
        data = np.pad(weight.data, [(0, 0), (0, 0), (lead, 2 * taps - columns - lead), (0, 0)])
        data = data.reshape(filters, rows, taps, 2 * channels)
        pairs = self.reshape(x, (1, height, width // 2, 2 * channels))
        geometry = [top, bottom, before, after], [strides[0], 1], dilations
        return [pairs, replace(weight, shape=data.shape, data=data), *rest], [*geometry, *others]
