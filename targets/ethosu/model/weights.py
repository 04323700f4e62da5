"""The compressed weight streams and the bias-and-scale streams, one of each per core."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from ethosu import mlw_codec

from hilt.passes.program import Array

from .memory import Access, Memory
from .registers import Fault, Registers
from .scaling import Rounding, scale

_INPUT_MICRO_BLOCK = 8
_SCALE_RECORD = 10


@dataclass(frozen=True)
class WeightLayout:
    """All that decides the order in which the NPU consumes weights."""

    outputs: int
    kernel: tuple[int, int]
    inputs: int
    """Input channels per output channel: 1 for a depthwise convolution."""

    depthwise: bool
    part_kernel_first: bool
    input_bits: int
    sub_kernel: tuple[int, int]
    output_block: int
    output_micro_block: int


@dataclass(frozen=True)
class Weights:
    values: Array
    """float32, which holds 9-bit weights exactly, with the axes (kernel y, kernel x, input, output)."""

    gain: int
    """The largest sum of absolute weights of one output channel."""


WeightCache = dict[tuple[WeightLayout, tuple[bytes, ...]], Weights]
"""Keyed by content: the stripes of a layer share weights, and DMA reuses addresses for other layers."""


def streams(registers: Registers, name: str, channels: int) -> list[Access]:
    """Each core's WEIGHT or SCALE stream. With two cores, the second computes the odd channels."""
    cores = 1 + registers.field("PARALLEL_MODE", 0)
    if cores > 1 and registers.npu.macs < 512:
        raise Fault(f"PARALLEL_MODE asks for two cores, but the {registers.npu.name} has one")
    accesses = []
    for prefix in (name, f"{name}1")[: min(cores, channels)]:
        length = registers.field(f"{prefix}_LENGTH", 0, 32)
        if not length:
            raise Fault(f"{prefix}_LENGTH is 0")
        region = registers.field(f"{name}_REGION", 0, 3)
        accesses.append(Access(region, registers.address(f"{prefix}_BASE"), (length,)))
    return accesses


def decode_weights(layout: WeightLayout, encoded: tuple[bytes, ...], cores: int) -> Weights:
    decoded = [np.array(mlw_codec.decode(bytearray(stream)), np.int16) for stream in encoded]
    needed = layout.outputs * layout.kernel[0] * layout.kernel[1] * layout.inputs
    if (found := sum(stream.size for stream in decoded)) < needed:
        raise Fault(f"its weight stream holds {found} weights, but the kernel needs {needed}")
    values = np.empty((*layout.kernel, layout.inputs, layout.outputs), np.float32)
    for core, stream in enumerate(decoded):
        block = (layout.output_block + cores - 1 - core) // cores
        _untangle(stream, layout, max(block, 1), values[..., core::cores])
    return Weights(values, int(np.abs(values).sum(axis=(0, 1, 2), dtype=np.float64).max()))


def _untangle(stream: Array, layout: WeightLayout, output_block: int, values: Array) -> None:
    """Fill `values` from `stream`, which holds them in padded bricks."""
    height, width, inputs, outputs = values.shape
    input_block = 16 if layout.part_kernel_first or layout.input_bits == 16 else 32
    sub_height, sub_width = layout.sub_kernel
    at = 0
    for output, channel, y, x in product(
        range(0, outputs, output_block),
        range(0, inputs, input_block),
        range(0, height, sub_height),
        range(0, width, sub_width),
    ):
        target = values[
            y : y + sub_height,
            x : x + sub_width,
            channel : channel + input_block,
            output : output + output_block,
        ]
        rows, columns, depth, count = target.shape
        shape = _brick_shape(layout, rows * columns, depth, count, input_block)
        size = shape[0] * shape[1] * shape[2] * shape[3] * shape[4] * shape[5]
        if at + size > stream.size:
            raise Fault(f"its weight stream ends after {stream.size} weights, before the kernel is full")
        brick = stream[at : at + size].reshape(shape)[:, :, : rows * columns].transpose(2, 0, 3, 5, 1, 4)
        target[...] = brick.reshape(rows, columns, -1, shape[1] * shape[4])[:, :, :depth, :count]
        at += size
    if stream[at:].any():
        raise Fault(f"its weight stream holds {stream.size} weights, but the kernel takes {at}")


def _brick_shape(layout: WeightLayout, taps: int, inputs: int, outputs: int, block: int) -> tuple[int, ...]:
    """Counts of: outer input micro-blocks, output micro-blocks, taps, inner ones, outputs, inputs."""
    micro = layout.output_micro_block
    groups = -(-outputs // micro)
    if layout.depthwise:
        return 1, groups, taps + -taps % 4, 1, micro, 1
    if layout.part_kernel_first:
        padded_taps = taps + -taps % (2 if layout.input_bits == 16 else 4)
        return -(-inputs // _INPUT_MICRO_BLOCK), groups, padded_taps, 1, micro, _INPUT_MICRO_BLOCK
    return 1, groups, taps, block // _INPUT_MICRO_BLOCK, micro, _INPUT_MICRO_BLOCK


class ChannelScales:
    """Ten bytes per output channel: a signed 40-bit bias, a 32-bit multiplier and a 6-bit shift."""

    def __init__(self, registers: Registers, channels: int) -> None:
        self._streams = streams(registers, "SCALE", channels)
        self._channels = channels

    def apply(self, memory: Memory, sums: Array, rounding: Rounding) -> Array:
        records = np.empty((self._channels, _SCALE_RECORD), np.int64)
        for core, access in enumerate(self._streams):
            share = records[core :: len(self._streams)]
            data = memory.read(access)
            if data.size < share.size:
                raise Fault(f"its scale stream has {data.size} bytes, too few for {len(share)} channels")
            share[...] = data[: share.size].reshape(share.shape)
        places = 256 ** np.arange(5, dtype=np.int64)
        bias = records[:, :5] @ places
        bias -= bias >> 39 << 40
        return scale(sums + bias, records[:, 5:9] @ places[:4], records[:, 9] & 63, rounding)
