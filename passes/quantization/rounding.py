"""Round a layer's weights so that its outputs move least, rather than each weight.

The mean of the error goes into the bias. The rest is spread: each weight is rounded after it has taken over
what it can of the errors of those before it, which is Babai's nearest plane, known here as GPTQ.
"""

from dataclasses import dataclass

import numpy as np

from ..base.program import Array
from .moments import Moments

_WEIGHTS_AT_ONCE, _FEWEST_FILTERS = 1 << 18, 16
_FEW_WEIGHTS = 32
_STRETCHES = 1 + np.arange(8) / 48
"""A filter of few weights may fit a slightly coarser scale far better, by luck. These are tried."""


@dataclass(frozen=True)
class RoundedWeights:
    steps: Array
    scales: Array
    shift: Array
    """For each output channel, what the bias has to make up for."""


def round_weights(weight: Array, finest_scales: Array, moments: Moments) -> RoundedWeights:
    """`weight` has its output channels first."""
    rounding, groups = _Rounding(moments), moments.shape[0]
    filters, scales = weight.reshape(groups, len(weight) // groups, -1), finest_scales.reshape(groups, -1)
    width = max(_WEIGHTS_AT_ONCE // filters[:, 0].size, _FEWEST_FILTERS)
    parts = [
        rounding.of(filters[:, start : start + width], scales[:, start : start + width])
        for start in range(0, scales.shape[1], width)
    ]
    steps, scales, shift = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    return RoundedWeights(steps.reshape(weight.shape), scales.ravel(), shift.ravel())


class _Rounding:
    """Its arrays go by group and block, with each block's inputs in the order of their variance."""

    def __init__(self, moments: Moments) -> None:
        (groups, blocks, size), (mean, covariance) = moments.shape, moments.estimates()
        order = np.diagonal(covariance, axis1=-2, axis2=-1).argsort(axis=-1, kind="stable")
        self._shape = moments.shape
        self._rows = (order + size * np.arange(groups * blocks).reshape(groups, blocks, 1)).ravel()
        self._mean = mean.ravel()[self._rows].reshape(groups, blocks, 1, size)
        ordered = covariance.reshape(-1, size)[self._rows].reshape(covariance.shape).swapaxes(-1, -2)
        ordered = ordered.reshape(-1, size)[self._rows].reshape(covariance.shape)
        self._factor = np.ascontiguousarray(np.linalg.cholesky(ordered).swapaxes(-1, -2))
        self._shares = self._factor / np.diagonal(self._factor, axis1=-2, axis2=-1)[..., None]

    def of(self, filters: Array, scales: Array) -> tuple[Array, Array, Array]:
        """The steps, scales and shifts of some filters, all by group and filter."""
        if filters.shape[-1] > _FEW_WEIGHTS:
            steps, errors = self._nearest(filters, scales)
        else:
            tried = (scales[..., None] * _STRETCHES).astype(np.float32)
            repeated = filters.repeat(len(_STRETCHES), axis=1)
            steps, errors = self._nearest(repeated, tried.reshape(len(tried), -1))
            costs = np.square(self._factor @ errors).sum(axis=(1, 2)).reshape(tried.shape)
            best = (costs * np.square(tried, dtype=np.float64)).argmin(axis=-1)
            best += np.arange(best.shape[1]) * len(_STRETCHES)
            group = np.arange(len(tried))[:, None]
            steps, scales = steps[group, best], tried.reshape(len(tried), -1)[group, best]
            errors = np.take_along_axis(errors, best[:, None, None], axis=-1)
        return steps, scales, (self._mean @ errors).sum(axis=(1, 2)) * scales

    def _nearest(self, filters: Array, scales: Array) -> tuple[Array, Array]:
        """The steps, and by [group, block, input, filter] what rounding has taken off each weight."""
        (groups, blocks, size), (_, count, inputs) = self._shape, filters.shape
        padded = np.zeros((groups, blocks * size, count), np.float32)
        padded[:, :inputs] = filters.swapaxes(1, 2)
        errors = padded.reshape(-1, count)[self._rows].reshape(*self._shape, count).astype(np.float64)
        errors /= scales[:, None, None]
        ordered = np.empty(errors.shape, np.int8)
        for index in reversed(range(size)):  # the inputs that vary most go first
            here, rest = slice(index, index + 1), slice(index, None)
            aim = self._shares[..., here, rest] @ errors[..., rest, :]
            np.rint(aim, out=aim)
            ordered[..., here, :] = np.minimum(np.maximum(aim, -127, out=aim), 127, out=aim)
            errors[..., here, :] -= aim
        steps = np.empty((len(self._rows), count), np.int8)
        steps[self._rows] = ordered.reshape(-1, count)
        return steps.reshape(groups, -1, count)[:, :inputs].swapaxes(1, 2), errors
