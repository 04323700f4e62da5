"""Patterns that give a fault away: the right values in another output or order, or with an offset."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from hilt.passes.base.program import Array

from ..text import counted
from .differences import MAX_PERMUTED_RANK, closeness_db

_LAYOUT_SLIPS: dict[tuple[int, ...], str] = {
    (0, 2, 3, 1): " (NHWC for NCHW)",
    (0, 3, 1, 2): " (NCHW for NHWC)",
}
_RESEMBLANCE_DB, _GAIN_DB = 20.0, 15.0
"""A pattern must bring the values this close, and this much closer than they are."""

_MIN_VALUES = 4
"""Fewer may resemble a pattern by chance, so they must fit it exactly."""


def patterns(index: int, names: Sequence[str], actual: Array, expected: Sequence[Array]) -> Iterator[str]:
    """What explains the output `index`, which holds `actual`, best first."""
    name, own = names[index], expected[index]
    if actual.size != own.size:
        return
    needed = max(_RESEMBLANCE_DB, closeness_db(actual, own) + _GAIN_DB) if own.size >= _MIN_VALUES else np.inf

    def resembles(other: Array) -> bool:
        return other.size == actual.size and closeness_db(actual.ravel(), other.ravel()) >= needed

    for other, values in zip(names, expected, strict=True):
        if values is not own and resembles(values):
            yield f"'{name}' holds the values of '{other}': are the outputs swapped?"
    if offset := _offset(actual, own, needed):
        yield f"'{name}' holds the right values {offset}"
    for axes in permutations(range(own.ndim)) if own.ndim <= MAX_PERMUTED_RANK else ():
        if list(axes) != sorted(axes) and resembles(own.transpose(axes)):
            layout = _LAYOUT_SLIPS.get(axes, "")
            yield f"'{name}' holds the right values, permuted to the axis order {list(axes)}{layout}"


def _offset(actual: Array, expected: Array, needed_db: float) -> str | None:
    if actual.shape != expected.shape or actual.size < _MIN_VALUES or actual.dtype.kind == "b":
        return None
    if (expected == expected.flat[0]).all():  # any other constant would do
        return None
    if actual.dtype.kind == "f":
        with np.errstate(all="ignore"):
            offset = float(np.mean(actual.astype(np.float64) - expected))
            fits = np.isfinite(offset) and closeness_db(actual - offset, expected) >= needed_db
        return f"with a constant offset of {offset:+.3g}: is a bias wrong?" if fits else None
    if not (steps := _integer_offset(actual, expected)):
        return None
    amount = f"{'+' if steps > 0 else '-'}{counted(abs(steps), 'step')}"
    is_top_bit = abs(steps) == 1 << (8 * actual.itemsize - 1)
    cause = "are signed and unsigned mixed up" if is_top_bit else "is a zero point wrong"
    return f"with a constant offset of {amount}: {cause}?"


def _integer_offset(actual: Array, expected: Array) -> int:
    """0 unless all values have one: as it is, wrapped around, or but for those that saturate."""
    exact = actual.astype(np.int64) - expected.astype(np.int64)
    limits = np.iinfo(actual.dtype)
    free = (np.minimum(actual, expected) > limits.min) & (np.maximum(actual, expected) < limits.max)
    for steps in (exact, exact.astype(f"i{actual.itemsize}"), exact[free]):
        if steps.size >= _MIN_VALUES and steps.min() == steps.max():
            return int(steps.min())
    return 0
