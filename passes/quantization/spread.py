"""How the values of a tensor are spread, over all and in its narrow channels."""

import numpy as np

from ..base.program import Array

_ROWS_A_SAMPLE = 61
_FEWEST_ROWS = 16


class Spread:
    """From some rows of each sample. The channels are along the last axis."""

    def __init__(self) -> None:
        self.samples = self._rows = 0
        self._sums, self._squares = np.zeros(()), np.zeros(())

    def add(self, array: Array) -> None:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        # Golden steps fall in with no row length of an image.
        places = np.arange(_ROWS_A_SAMPLE) + self._rows
        rows = rows[(places * 0.618034 % 1 * len(rows)).astype(np.intp)] if len(rows) > len(places) else rows
        self.samples, self._rows = self.samples + 1, self._rows + len(rows)
        self._sums = self._sums + rows.sum(axis=0, dtype=np.float64)
        self._squares = self._squares + np.square(rows, dtype=np.float64).sum(axis=0)

    @property
    def mean(self) -> float:
        return float(self._sums.mean() / self._rows)

    @property
    def deviation(self) -> float:
        return float(np.sqrt(max(self._squares.mean() / self._rows - self.mean**2, 0)))

    @property
    def narrow_deviation(self) -> float:
        """A quarter of the channels that vary at all vary less. The next layer may weigh them the most."""
        power = self._squares / self._rows
        variances = power - np.square(self._sums / self._rows)
        varying = variances[variances > 1e-10 * power]
        if self._rows < _FEWEST_ROWS or not varying.size:
            return self.deviation
        return float(np.sqrt(np.quantile(varying, 0.25)))
