"""Measure the ranges of tensors by running the float graph on samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..graph.host import HostRunner, in_graph_types
from .predicates import LARGEST_QUANTIZED, is_enormous

# A range is never cut below half of what was seen. That outer half is counted in this many bins.
_TAIL_BINS = 32
_LARGEST = float(np.float32(LARGEST_QUANTIZED))


@dataclass(frozen=True)
class Range:
    """A span that includes zero, which padding and ReLU need to be exact."""

    low: float = 0.0
    high: float = 0.0


@dataclass
class _Tail:
    """The largest values on one side of zero, as magnitudes."""

    extreme: float = 0.0
    magnitudes: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    def add(self, magnitudes: Array, extreme: float) -> None:
        self.extreme = max(self.extreme, extreme)
        if magnitudes.size:
            width = extreme / 2 / _TAIL_BINS
            counts = np.bincount(np.rint((extreme - magnitudes.astype(np.float64)) / width).astype(np.intp))
            for index, count in enumerate(counts.tolist()):
                if count:
                    self.magnitudes.append(extreme - width * index)
                    self.counts.append(count)

    def cuts(self) -> tuple[Array, Array]:
        """Places to cut the tail, widest first, and the squared error that clipping there causes."""
        places = self.extreme * np.linspace(1, 0.5, _TAIL_BINS + 1)
        excess = np.maximum(np.array(self.magnitudes) - places[:, None], 0)
        return places, excess**2 @ np.array(self.counts, np.float64)


@dataclass
class Statistics:
    """What calibration saw of one tensor, less its enormous values."""

    _below: _Tail = field(default_factory=_Tail)
    _above: _Tail = field(default_factory=_Tail)
    _nonzero: int = 0
    is_whole: bool = True
    """Whether all were whole numbers."""

    least: float = math.inf
    greatest: float = -math.inf

    def add(self, array: Array) -> "Statistics":
        least, greatest = float(array.min()), float(array.max())
        low, high = min(least, 0.0), max(greatest, 0.0)
        if not (-low <= _LARGEST and high <= _LARGEST):
            return self.add(np.where(is_enormous(array), 0, array))
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        self._below.add(-array[array < low / 2], -low)
        self._above.add(array[array > high / 2], high)
        self._nonzero += int(np.count_nonzero(array != 0))
        # The extremes mostly spare a look at the rest.
        self.is_whole &= low.is_integer() and high.is_integer() and np.array_equal(array, np.rint(array))
        return self

    def whole_range(self) -> Range:
        return Range(-self._below.extreme, self._above.extreme)

    def best_range(self, steps: int) -> Range:
        """The range with the least squared error: clipping rare outliers buys finer steps for the rest."""
        (lows, low_errors), (highs, high_errors) = self._below.cuts(), self._above.cuts()
        rounding = self._nonzero * (np.add.outer(lows, highs) / steps) ** 2 / 12
        errors = np.add.outer(low_errors, high_errors) + rounding
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return Range(-float(lows[low]), float(highs[high]))


def calibrate(
    model: ir.Model, values: Sequence[ir.Value], samples: Sequence[Sequence[Array]]
) -> dict[ir.Value, Statistics]:
    statistics = {value: Statistics() for value in values}
    if not values:
        return statistics
    runner = HostRunner(model, values)
    for sample in samples:
        for value, array in zip(values, runner.run(in_graph_types(model, sample)), strict=True):
            statistics[value].add(array)
    return statistics
