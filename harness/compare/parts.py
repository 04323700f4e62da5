"""The parts of an output, each of which is judged by its own size."""

from dataclasses import replace

import numpy as np

from hilt.passes.base.program import Array

from .differences import Difference, Sides, errors, magnitudes, too_noisy

_MASK = 5e3
"""Just under the smallest mask in common use, -1e4, since a logit may have been added to that."""

_FAR_ABOVE = 100.0
_SHARE_OF_RANGE = 1 / 128
"""Two steps, if the part had an int8 scale of its own."""


def part_keys(numbers: Array | None, expected: Array) -> Array:
    """A whole number for each value's part. Masks are a part too, however they came into the output."""
    size = magnitudes(expected)
    is_mask = size >= _MASK
    if is_mask.any():
        is_mask &= size[is_mask].min() >= _FAR_ABOVE * size[~is_mask].max(initial=0)
        is_mask &= size >= 0.98 * size.max()
    graph = numbers.astype(np.intp) if numbers is not None and numbers.shape == expected.shape else 0
    return np.asarray(2 * graph + is_mask.astype(np.intp))


def part_indices(numbers: Array | None, expected: Array) -> Array:
    """The same, counted from 0."""
    keys = part_keys(numbers, expected)
    if keys.size and keys.min() == keys.max():
        return np.zeros_like(keys)
    return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)


def peaks(values: Array, parts: Array) -> Array:
    """For each value, the largest in its part, or 0."""
    if not parts.any():
        return np.broadcast_to(values.max(initial=0), values.shape)
    largest = np.zeros(parts.max() + 1)
    np.maximum.at(largest, parts.ravel(), values.ravel())
    return np.asarray(largest[parts])


def is_within_range(actual: Array, expected: Array, parts: Array, calibrated_range: Array | None) -> Array:
    """For each value, whether all errors of its part are small beside that part's calibrated range."""
    limit = 0 if calibrated_range is None else _SHARE_OF_RANGE * calibrated_range
    return np.asarray(peaks(errors(actual, expected), parts) <= limit)


def noisiest_part(
    actual: Array, expected: Array, parts: Array, excused: Array, minimum_db: float, side: Sides
) -> Difference | None:
    """The part with the lowest SQNR, if that is too low."""
    signal, noise = (
        np.bincount(parts.ravel(), np.square(each).ravel(), minlength=1)
        for each in (magnitudes(expected), errors(actual, expected) * ~excused)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(noise > 0, 10 * np.log10(signal / noise), np.inf)
    if ratios.min() >= minimum_db:
        return None
    where = np.asarray(parts == ratios.argmin())
    found = too_noisy(actual, expected, minimum_db, side, where)
    if not found or where.all():
        return found
    count = np.count_nonzero(ratios < minimum_db) - 1
    others = f"; {count} more of its {np.count_nonzero(signal + noise)} parts fail" if count else ""
    own, largest = magnitudes(expected)[where].max(), magnitudes(expected).max()
    hint = (
        f"this part reaches {own:.3g}, and shares its scale with values up to {largest:.3g}; "
        "as an output of its own it would have its own scale"
    )
    text = f"in {slice_of(where)}: {found.text}{others}"
    return replace(found, text=text, hint=hint if largest > 4 * own else None)


def slice_of(where: Array) -> str:
    """Such as "[:, 4:7, :]", or the box around values that are no slice."""
    ranges, size = [], 1
    for axis, length in enumerate(where.shape):
        taken = np.flatnonzero(np.moveaxis(where, axis, 0).reshape(length, -1).any(axis=1))
        step = int(np.gcd.reduce(np.diff(taken))) if taken.size > 1 else 1
        size *= len(range(taken[0], taken[-1] + 1, step))
        text = f"{taken[0]}:{taken[-1] + 1}" + (f":{step}" if step > 1 else "")
        ranges.append(":" if taken.size == length else text)
    box, count = f"[{', '.join(ranges)}]", np.count_nonzero(where)
    return box if count == size else f"{count} values of {box}"
