"""Measure the ranges of tensors by running the float graph on samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..graph.helpers import operands
from ..graph.host import HostRunner, in_graph_types
from .moments import Moments
from .predicates import LARGEST_QUANTIZED, is_enormous
from .spread import Spread

# A range is never cut below half of what was seen. That outer half is counted in this many bins.
_TAIL_BINS = 32
_KEPT_BINS = 512
"""The bins of many samples are merged into these, so that memory does not grow with them."""

_MOST_TO_TUNE = 128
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
    magnitudes: Array = field(default_factory=lambda: np.zeros(0))
    counts: Array = field(default_factory=lambda: np.zeros(0))

    def add(self, magnitudes: Array, extreme: float) -> None:
        self.extreme = max(self.extreme, extreme)
        if magnitudes.size:
            places, counts = _binned(magnitudes.astype(np.float64), None, extreme, _TAIL_BINS)
            self.magnitudes, self.counts = np.append(self.magnitudes, places), np.append(self.counts, counts)
        if self.counts.size > 2 * _KEPT_BINS:
            kept = self.magnitudes > self.extreme / 2
            self.magnitudes, self.counts = _binned(
                self.magnitudes[kept], self.counts[kept], self.extreme, _KEPT_BINS
            )

    def cuts(self) -> tuple[Array, Array]:
        """Places to cut the tail, widest first, and the squared error that clipping there causes."""
        places = self.extreme * np.linspace(1, 0.5, _TAIL_BINS + 1)
        excess = np.maximum(self.magnitudes - places[:, None], 0)
        return places, excess**2 @ self.counts


def _binned(magnitudes: Array, counts: Array | None, extreme: float, bins: int) -> tuple[Array, Array]:
    width = extreme / 2 / bins
    totals = np.bincount(np.rint((extreme - magnitudes) / width).astype(np.intp), counts)
    return extreme - width * (filled := totals.nonzero()[0]), totals[filled]


@dataclass
class Statistics:
    """What calibration saw of one tensor, less its enormous values."""

    may_clip: bool = False
    """Whether `best_range` will be asked for, which takes most of the counting."""

    _below: _Tail = field(default_factory=_Tail)
    _above: _Tail = field(default_factory=_Tail)
    _nonzero: int = 0
    is_whole: bool = True
    """Whether all were whole numbers."""

    least: float = math.inf
    greatest: float = -math.inf

    spread: Spread | None = None
    """Only of a tensor that the user wants in 16 bits."""

    def add(self, array: Array) -> "Statistics":
        least, greatest = float(array.min()), float(array.max())
        low, high = min(least, 0.0), max(greatest, 0.0)
        if not (-low <= _LARGEST and high <= _LARGEST):
            return self.add(np.where(is_enormous(array), 0, array))
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        nothing, values = np.zeros(0), array.ravel()
        self._below.add(-values.compress(values < low / 2) if self.may_clip and low else nothing, -low)
        self._above.add(values.compress(values > high / 2) if self.may_clip and high else nothing, high)
        self._nonzero += int(np.count_nonzero(values != 0)) if self.may_clip else 0
        if self.spread:
            self.spread.add(array)
        # The extremes mostly spare a look at the rest.
        self.is_whole = (
            self.is_whole and low.is_integer() and high.is_integer() and np.array_equal(array, np.rint(array))
        )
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
    model: ir.Model,
    statistics: Mapping[ir.Value, Statistics],
    moments: Mapping[ir.Node, Moments],
    samples: Sequence[Sequence[Array]],
) -> None:
    """Fill in `statistics` and `moments`."""
    wanted = list(dict.fromkeys([*statistics, *(operands(layer)[0] for layer in moments)]))
    if not wanted:
        return
    runner, tuning = HostRunner(model, wanted), tuning_indices(len(samples))
    for index, sample in enumerate(samples):
        arrays = dict(zip(wanted, runner.run(in_graph_types(model, sample)), strict=True))
        for value, seen in statistics.items():
            seen.add(arrays[value])
        for layer, each in moments.items() if index in tuning else ():
            each.add(layer, arrays[operands(layer)[0]])
        del arrays  # or two samples' tensors are held at once


def tuning_indices(count: int, most: int = _MOST_TO_TUNE) -> range:
    """The samples that may change weights.

    Never the first: it is the checked input where the user gave no others. The rest come from all over, since
    data sets are often sorted by class.
    """
    return range(1, count, max(-(-(count - 1) // most), 1))
