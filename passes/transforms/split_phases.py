"""Turn the transposed convolutions that a target lacks into plain ones, one for each phase of the stride.

With a stride of s, every s-th output is made by the same few taps of the kernel, sliding over the input at
a stride of 1. Interleaving those phases costs no multiplications by inserted zeros.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from ..base.capabilities import Capabilities, WindowLimits
from ..graph.builder import Builder
from ..graph.helpers import attribute, dtype_of, inverse, operands, rank_of, shape_of
from ..graph.rewrite import rewrite


@dataclass(frozen=True)
class _Phase:
    """A plain convolution along one axis."""

    taps: range
    """Positions in the transposed convolution's kernel. With none, the phase is just the bias."""

    dilation: int
    start: int
    stop: int
    """The span of input that it reads, which may stick out at either end."""


def split_phases(model: ir.Model, capabilities: Capabilities) -> None:
    rewrite(model, {"ConvTranspose": partial(_split, capabilities.windows)})


def _is_native(limits: WindowLimits, node: ir.Node) -> bool:
    kernel, strides = attribute(node, "kernel_shape"), attribute(node, "strides")
    return bool(
        limits.transposed
        and len(kernel) < 3
        and attribute(node, "group") == 1
        and set(attribute(node, "dilations")) == {1}
        and (np.reshape(attribute(node, "pads"), (2, -1)) < kernel).all()
        and np.less(attribute(node, "output_padding"), strides).all()
        and max(kernel) <= limits.reach
        and max(strides) <= limits.stride
    )


def _split(limits: WindowLimits, b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value | None:
    if _is_native(limits, node):
        return None
    x, weight, bias = inputs
    batch, filters, *sizes = shape_of(node.outputs[0])
    spatial = range(2, rank_of(x))
    to_channels_last = [0, *spatial, 1]
    if attribute(node, "group") == 1:
        weight = b.transpose(weight, [1, 0, *spatial])
    else:
        weight = b.reshape(weight, (filters, 1, *shape_of(weight)[2:]))

    def interleaved(chosen: list[_Phase]) -> ir.Value:
        """Channels last, where joining the phases along the next axis and reshaping interleaves them."""
        index = len(chosen)
        if index == len(sizes):
            return b.transpose(_convolve(b, node, chosen, x, weight, bias), to_channels_last)
        parts = [interleaved([*chosen, phase]) for phase in _phases(node, index)]
        shape = list(shape_of(parts[0]))
        shape[index + 1] *= len(parts)
        return b.reshape(b.concat(parts, index + 2), shape)

    result = _cropped(b, interleaved([]), [(0, size) for size in (batch, *sizes, filters)])
    return b.transpose(result, inverse(to_channels_last))


def _phases(node: ir.Node, index: int) -> list[_Phase]:
    """Input i reaches output i * stride + tap * dilation - before."""
    kernel, stride, dilation, before = (
        attribute(node, name)[index] for name in ("kernel_shape", "strides", "dilations", "pads")
    )
    size, outputs = (shape_of(value)[index + 2] for value in (operands(node)[0], node.outputs[0]))
    count, common = math.ceil(outputs / stride), math.gcd(stride, dilation)
    phases = []
    for offset in range(before, before + min(stride, outputs)):
        last = next((tap for tap in reversed(range(kernel)) if (offset - tap * dilation) % stride == 0), -1)
        taps = range(last, -1, -stride // common)
        start = (offset - last * dilation) // stride
        stop = start + count + (len(taps) - 1) * dilation // common
        reads_input = taps and start < size and stop > 0
        phases.append(
            _Phase(taps, dilation // common, start, stop) if reads_input else _Phase(range(0), 1, 0, count)
        )
    return phases


def _convolve(
    b: Builder, node: ir.Node, phases: list[_Phase], x: ir.Value, weight: ir.Value, bias: ir.Value
) -> ir.Value:
    batch, channels, *sizes = shape_of(x)
    for axis, phase in enumerate(phases, start=2):
        taps, length = phase.taps, shape_of(weight)[axis]
        if taps:
            weight = b.slice(weight, axis, taps.start, -length - 1, taps.step)
        else:
            shape = (*shape_of(weight)[:axis], 1, *shape_of(weight)[axis + 1 :])
            weight = b.constant(np.zeros(shape, dtype_of(weight)))
    spans = [(phase.start, phase.stop) for phase in phases]
    return b(
        "Conv",
        _cropped(b, x, [(0, batch), (0, channels), *spans]),
        weight,
        bias,
        strides=[1] * len(phases),
        dilations=[phase.dilation for phase in phases],
        pads=[max(-phase.start, 0) for phase in phases]
        + [max(phase.stop - size, 0) for phase, size in zip(phases, sizes, strict=True)],
        group=attribute(node, "group"),
    )


def _cropped(b: Builder, x: ir.Value, spans: list[tuple[int, int]]) -> ir.Value:
    cuts = [
        (max(start, 0), min(stop, size), axis, 1)
        for axis, ((start, stop), size) in enumerate(zip(spans, shape_of(x), strict=True))
        if start > 0 or stop < size
    ]
    return b("Slice", x, *map(list, zip(*cuts, strict=True))) if cuts else x
