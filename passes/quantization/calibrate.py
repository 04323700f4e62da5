"""Measure the ranges of tensors by running the float graph on samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..graph import dtype_of
from ..host import HostRunner
from ..program import Array


@dataclass(frozen=True)
class Range:
    """The span of a tensor's finite values, and of zero, which padding and ReLU need to be exact."""

    low: float = 0.0
    high: float = 0.0

    def including(self, array: Array) -> "Range":
        low, high = float(array.min()), float(array.max())
        if not np.isfinite([low, high]).all():
            return self.including(np.where(np.isfinite(array), array, 0))
        return Range(min(self.low, low), max(self.high, high))


def calibrate(
    model: ir.Model, values: Sequence[ir.Value], samples: Sequence[Sequence[Array]]
) -> dict[ir.Value, Range]:
    ranges = dict.fromkeys(values, Range())
    if not values:
        return ranges
    runner = HostRunner(model, values)
    for sample in samples:
        inputs = [
            array.astype(dtype_of(v), copy=False) for v, array in zip(model.graph.inputs, sample, strict=True)
        ]
        for value, array in zip(values, runner.run(inputs), strict=True):
            ranges[value] = ranges[value].including(array)
    return ranges
