"""Why a check that passed may show little."""

from collections.abc import Iterator

import numpy as np

from hilt.passes.base.program import Array, Port

from ..tolerance import Tolerance
from .accuracy import DEFAULT_MIN_SQNR_DB
from .differences import errors, magnitudes, sqnr_db
from .parts import slice_of
from .run import Run, real_values
from .verdict import Verdict

_CURE = "use more varied inputs, and calibration data that covers them"
_VARIATION, _NOISE_NEAR_ONE = 1e-4, 1e-6
"""As a share of a slice's peak, and beside values of 1 or more. Less is the source's own rounding."""

_FEWEST, _NO_CHANCE = 4, 8
"""Values in a flat slice. Fewer than the second may fall on one step by chance."""


def weaknesses(verdict: Verdict) -> Iterator[str]:
    run, tolerance = verdict.run, verdict.tolerance
    for index, (port, stored) in enumerate(zip(run.ports[: run.own_outputs], run.outputs, strict=False)):
        output = f"output '{port.name}' on {run.engine}"
        if reason := weakness(port, stored):
            yield f"{output} {reason}, so this check shows little; {_CURE}"
        elif lost := _lost_detail(run, index, tolerance):
            yield f"{output} {lost}"
    reference = run.reference
    if reference and reference.caveat and tolerance.max_steps is None and verdict.max_steps > 1:
        distance = f"{verdict.max_steps} steps from {reference.name}"
        yield f"{run.engine} passed {distance}: {reference.caveat}"
    if run.segments and all(all(map(weakness, each.ports, each.outputs)) for each in run.segments):
        yield f"all that {run.engine} computed is constant or saturated, so this check shows little"
    yield from run.warnings


def weakness(port: Port, stored: Array) -> str | None:
    """Why agreement on this output shows little, if that is so."""
    if stored.size == 0:
        return "is empty"
    if stored.dtype.kind == "f" and not np.isfinite(stored).any():
        return "holds no finite value"
    if stored.dtype.kind == "f" and (count := np.count_nonzero(np.isnan(stored))) > stored.size / 2:
        return f"is mostly NaN ({count} of {stored.size} values)"
    if stored.size > 1 and (stored == stored.flat[0]).all():
        return f"is constant (every value is {port.from_device(stored).flat[0]!s})"
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        if ((stored == limits.min) | (stored == limits.max)).all():
            return f"is wholly saturated (every value is stored as {limits.min} or {limits.max})"
    return None


def _lost_detail(run: Run, index: int, tolerance: Tolerance) -> str | None:
    truth = run.at_near_ties or run.in_float64 or run.source or run.expected
    port, parts = run.ports[index], run.sizes_of(index).parts
    if not truth or (truth is run.expected and truth.outputs[index].dtype.kind != "f"):
        return None
    actual, expected = real_values(port, run.outputs[index]), real_values(port, truth.outputs[index])
    if actual.dtype.kind != "f" or actual.shape != expected.shape or actual.size == 1:
        return None
    is_softmax = np.zeros(actual.shape, bool) if parts is None else parts < 0
    if (where := _flat_slice(actual, expected, is_softmax)) is not None:
        seen = expected[where & np.isfinite(expected)]
        return (
            f"is flat in {slice_of(where)}, where {truth.name} gives {seen.min():.3g} to {seen.max():.3g}, "
            "so this check shows nothing of that slice; if it matters, make it an output of its own"
        )
    is_excused = tolerance.min_sqnr_db is None and run.sizes_of(index).calibrated_range is not None
    if is_excused and not is_softmax.all() and (ratio := sqnr_db(actual, expected)) < DEFAULT_MIN_SQNR_DB:
        return (
            f"is right to within two steps, but so small beside its calibrated range that its SQNR is "
            f"{ratio:.1f} dB; check inputs that give larger outputs too"
        )
    return None


def _flat_slice(actual: Array, expected: Array, skipped: Array) -> Array | None:
    """Where the device gives one value all along some indices of an axis, and the source does not."""
    least = _NOISE_NEAR_ONE * min(magnitudes(expected).max(), 1)
    for axis, length in sorted(enumerate(actual.shape), key=lambda each: each[1]):
        if length == 1:
            continue
        device, source, skip = (
            np.moveaxis(a, axis, 0).reshape(length, -1) for a in (actual, expected, skipped)
        )
        is_flat = (device == device[:, :1]).all(axis=1) & ~skip.all(axis=1)
        if not is_flat.any():
            continue
        # Slices of few values count together with the neighbours that hold the same.
        goes_on = is_flat[1:] & is_flat[:-1] & (device[1:, 0] == device[:-1, 0])
        starts = np.flatnonzero(np.r_[True, ~goes_on | (device.shape[1] >= _FEWEST)])
        sizes = np.diff(starts, append=length)
        finite = np.where(np.isfinite(source), source, device).astype(np.float64)
        with np.errstate(invalid="ignore"):
            high = np.maximum.reduceat(finite.max(axis=1), starts)
            low = np.minimum.reduceat(finite.min(axis=1), starts)
            varies = high - low > np.maximum(_VARIATION * np.maximum(high, -low), least)
        signal, noise = (
            np.add.reduceat(np.square(each).sum(axis=1), starts)
            for each in (magnitudes(source), errors(device, source))
        )
        is_lost = signal < 10 ** (DEFAULT_MIN_SQNR_DB / 10) * noise
        counts = sizes * device.shape[1]
        is_sure = (device.shape[1] >= _NO_CHANCE) | (is_lost & (counts >= _FEWEST))
        if (found := np.repeat(is_flat[starts] & varies & is_sure, sizes)).any():
            return np.broadcast_to(
                found.reshape([-1 if a == axis else 1 for a in range(actual.ndim)]), actual.shape
            )
    return None
