"""Keep apart the layers that differ in nothing but their bias.

Vela 5.2 looks up encoded weights by their values and output scales, so such twins would all get one bias.
Changing the last bit of a scale prevents that, and still lets them share their weights.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT16, Grid

from .fixed_point import multiplier_and_shift
from .ops import Ops
from .tensor import Tensor

_biases: WeakKeyDictionary[Ops, dict[tuple[bytes, int, int], bytes]] = WeakKeyDictionary()
"""For each program being emitted: by a layer's weights and its first multiplier and shift, its bias."""


def told_apart(lowering: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lower(t: Ops, node: ir.Node, grid: Grid, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if weight.data is not None and bias.data is not None:
            seen, bits = _biases.setdefault(t, {}), 16 if x.dtype == INT16 else 32
            digest = hashlib.sha256(weight.data.tobytes()).digest()
            scales = _scales_of(weight)
            sums = np.rint(bias.data * _scales_of(bias) / (x.scale * scales)).tobytes()
            while True:
                factor = x.scale * float(scales[0]) / grid.scale
                key = (digest, *multiplier_and_shift(factor, bits))
                # Out of its normal range, a multiplier has no last bit to spare.
                if (
                    seen.setdefault(key, sums) == sums
                    or key[1] < 2 ** (bits - 2)
                    or factor >= 2 ** (bits - 3)
                ):
                    break
                scales = scales * (1 - 1 / key[1])
                weight = replace(weight, channel_scales=scales)
        return lowering(t, node, grid, x, weight, bias)

    return lower


def _scales_of(x: Tensor) -> Array:
    return np.atleast_1d(np.float64(x.scale) if x.channel_scales is None else x.channel_scales)
