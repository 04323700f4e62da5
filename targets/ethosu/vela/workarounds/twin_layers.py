"""Give different scales to the layers that differ in nothing but their bias.

Vela looks up encoded weights by their values and output scales, so such twins would all get one bias.
Changing the last bit of a scale prevents that, and still lets them share their weights.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT16, Grid
from hilt.passes.emit.tosa.fixed_point import multiplier_and_shift
from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor
from hilt.passes.emit.tosa.writer import Writer
from hilt.passes.graph.helpers import op_name

VELA_VERSIONS = ("5.2.0",)

_LAYERS = {"hilt.Conv", "hilt.ConvTranspose", "hilt.Linear"}


class DistinctScales(Ops):
    def __init__(self, writer: Writer, capabilities: Capabilities) -> None:
        super().__init__(writer, capabilities)
        self._biases: dict[tuple[bytes, int, int], bytes] = {}
        """By a layer's weights and its first multiplier and shift."""

    def lower(self, lowering: Callable[..., Tensor], node: ir.Node, grid: Grid, *inputs: Tensor) -> Tensor:
        if op_name(node) in _LAYERS:
            x, weight, bias = inputs
            inputs = x, self._with_distinct_scales(grid, x, weight, bias), bias
        return super().lower(lowering, node, grid, *inputs)

    def _with_distinct_scales(self, grid: Grid, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if weight.data is None or bias.data is None:
            return weight
        bits, digest = 16 if x.dtype == INT16 else 32, hashlib.sha256(weight.data.tobytes()).digest()
        scales = _scales_of(weight)
        sums = np.rint(bias.data * _scales_of(bias) / (x.scale * scales)).tobytes()
        while True:
            factor = x.scale * float(scales[0]) / grid.scale
            multiplier, shift = map(int, multiplier_and_shift(factor, bits))
            is_distinct = self._biases.setdefault((digest, multiplier, shift), sums) == sums
            # Out of its normal range, a multiplier has no last bit to spare.
            if is_distinct or multiplier < 2 ** (bits - 2) or factor >= 2 ** (bits - 3):
                return weight
            scales = scales * (1 - 1 / multiplier)
            weight = replace(weight, channel_scales=scales)


def _scales_of(x: Tensor) -> Array:
    return np.atleast_1d(np.float64(x.scale) if x.channel_scales is None else x.channel_scales)
