"""The histogram and the map of an output's errors, for the report."""

import math

import numpy as np

from hilt.passes.base.program import Array

from ..compare.accuracy import Accuracy
from ..compare.comparison import Comparison
from ..compare.passes import Emission
from ..compare.run import real_values
from .diagnosis import ErrorPicture

_BINS = 33
_ROWS, _COLUMNS = 24, 48


def picture(failed: Comparison) -> ErrorPicture | None:
    """None where there is nothing to draw: no values, another shape, or nothing to compare with."""
    run, index = failed.run, failed.failing[0]
    port, actual = run.ports[index], failed.actual[index]
    against = (isinstance(failed, Accuracy) and run.at_near_ties) or failed.answer
    if not run.compared_with or not actual.size or actual.shape != against.outputs[index].shape:
        return None
    expected = against.outputs[index]
    in_steps = actual.dtype.kind in "iu" and expected.dtype.kind in "iu"
    if not in_steps:
        actual = real_values(port, actual)
    elif isinstance(failed, Accuracy | Emission) and against is not run.reference:
        actual = port.from_device(actual)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        errors = np.where(same, 0, actual.astype(np.float64) - expected.astype(np.float64))
    counts, edges = _histogram(errors[np.isfinite(errors)], in_steps)
    cells, rows, columns = _map(np.where(np.isfinite(errors), np.abs(errors), np.inf))
    return ErrorPicture(
        port.name,
        against.name,
        "steps" if in_steps else "value",
        tuple(edges.tolist()),
        tuple(counts.tolist()),
        tuple(tuple(float(f"{cell:.3g}") for cell in row) for row in cells),
        rows,
        columns,
    )


def _histogram(errors: Array, in_steps: bool) -> tuple[Array, Array]:
    """Centred on zero. Steps get bins of a whole, odd width, so that none is split between two."""
    reach = float(np.abs(errors).max(initial=0)) or 1.0
    if not in_steps:
        return np.histogram(errors, np.linspace(-1, 1, _BINS + 1) * reach)
    width = math.ceil((2 * reach + 1) / _BINS) | 1
    each_side = math.ceil((reach - width / 2) / width)
    return np.histogram(errors, (np.arange(-each_side, each_side + 2) - 0.5) * width)


def _map(errors: Array) -> tuple[Array, str, str]:
    """The last two axes that are longer than 1, with the largest error over the others."""
    long_axes = [axis for axis, size in enumerate(errors.shape) if size > 1]
    shown = long_axes[-2:]
    labels = ["", "", *(f"axis {axis} ({errors.shape[axis]})" for axis in shown)]
    cells = np.atleast_2d(errors.max(axis=tuple(axis for axis in range(errors.ndim) if axis not in shown)))
    for axis, limit in enumerate((_ROWS, _COLUMNS)):
        block = math.ceil(cells.shape[axis] / limit)
        cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[axis], block), axis=axis)
    return cells, labels[-2], labels[-1]
