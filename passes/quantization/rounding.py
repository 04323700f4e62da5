"""Round a layer's weights so that its outputs move least, rather than each weight.

The mean of the error goes into the bias. The rest is spread: each weight is rounded after it has taken over
what it can of the errors of those before it, which is Babai's nearest plane, known here as GPTQ.
"""

from dataclasses import dataclass

import numpy as np

from ..base.program import Array
from .moments import Moments

_FEW_WEIGHTS = 32
_STRETCHES = 1 + np.arange(16) / 64
"""A filter of few weights may fit a slightly coarser scale far better, by luck. These are tried."""


@dataclass(frozen=True)
class RoundedWeights:
    steps: Array
    scales: Array
    shift: Array
    """For each output channel, what the bias has to make up for."""


def round_weights(weight: Array, finest_scales: Array, moments: Moments) -> RoundedWeights:
    """`weight` has its output channels first."""
    (groups, blocks, size), (mean, covariance) = moments.shape, moments.estimates()
    stretches = _STRETCHES if weight[0].size <= _FEW_WEIGHTS else _STRETCHES[:1]
    scales = (finest_scales[:, None] * stretches).astype(np.float32)
    ideal = weight.reshape(len(weight), 1, -1) / scales[..., None].astype(np.float64)
    wanted = moments.in_blocks(ideal.reshape(groups, scales.size // groups, -1))
    errors, costs = _least_errors(wanted.swapaxes(2, 3), covariance)

    best = (
        np.arange(len(weight)),
        (costs.sum(axis=1).reshape(scales.shape) * np.square(scales, dtype=np.float64)).argmin(axis=1),
    )
    shifts = (mean[:, :, None, :] @ errors).sum(axis=1).reshape(scales.shape) * scales
    by_filter = errors.reshape(groups, blocks * size, -1)[:, : weight[0].size].swapaxes(1, 2)
    steps = np.rint(ideal[best] - by_filter.reshape(ideal.shape)[best])
    return RoundedWeights(steps.astype(np.int8).reshape(weight.shape), scales[best], shifts[best])


def _least_errors(wanted: Array, covariance: Array) -> tuple[Array, Array]:
    """For weights in steps, as [..., input, filter]: what rounding takes off each, and each filter's cost."""
    order = np.diagonal(covariance, axis1=-2, axis2=-1).argsort(axis=-1, kind="stable")[..., None]
    ordered = np.take_along_axis(np.take_along_axis(covariance, order, -2), order.swapaxes(-1, -2), -1)
    factor = np.ascontiguousarray(np.linalg.cholesky(ordered).swapaxes(-1, -2))
    shares = factor / np.diagonal(factor, axis1=-2, axis2=-1)[..., None]
    errors = np.take_along_axis(wanted, order, -2)
    for index in reversed(range(errors.shape[-2])):  # the inputs that vary most go first
        here, done = slice(index, index + 1), slice(index + 1, None)
        aim = errors[..., here, :] + shares[..., here, done] @ errors[..., done, :]
        errors[..., here, :] -= np.rint(aim, out=aim).clip(-127, 127, out=aim)
    costs = np.square(factor @ errors).sum(axis=-2)
    return np.take_along_axis(errors, order.argsort(axis=-2), -2), costs
