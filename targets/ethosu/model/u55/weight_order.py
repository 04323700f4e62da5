"""The compressed weight streams of an operation, one per core."""

import math
from dataclasses import dataclass
from itertools import accumulate, product

import numpy as np

from hilt.passes.base.program import Array

from ..memory import Access
from ..registers import Fault, Registers
from ..weight_codec import decompress
from ..weights import Encoded

_INPUT_MICRO_BLOCK = 8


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
    cores: int

    @property
    def input_block(self) -> int:
        return 16 if self.part_kernel_first or self.input_bits == 16 else 32

    def decode(self, encoded: Encoded) -> Array:
        decoded = [decompress(stream) for stream in encoded]
        shape = (self.outputs, *self.kernel, self.inputs)
        if (found := sum(stream.size for stream in decoded)) < math.prod(shape):
            raise Fault(f"its weight stream holds {found} weights, but the kernel needs {math.prod(shape)}")
        values = np.empty(shape, np.result_type(*decoded))
        for core, stream in enumerate(decoded):
            block = (self.output_block + self.cores - 1 - core) // self.cores
            _untangle(stream, self, max(block, 1), values[core :: self.cores])
        return values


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


def _untangle(stream: Array, layout: WeightLayout, output_block: int, values: Array) -> None:
    """Fill `values` from `stream`, which has a padded brick per output block, input block and sub-kernel."""
    at = 0
    for blocks in _cut(values, 0, output_block):
        # Equal blocks are moved together. A part's axes: (block, output, y, x, input block, input).
        parts = [_sub_kernels(layout, part) for part in _cut(blocks, 4, layout.input_block)]
        sizes = [sum(target.shape[4] * _brick_size(layout, target) for target in part) for part in parts]
        end = at + len(blocks) * sum(sizes)
        if end > stream.size:
            raise Fault(f"its weight stream ends after {stream.size} weights, before the kernel is full")
        for part, source in zip(parts, _split(stream[at:end].reshape(len(blocks), -1), sizes), strict=True):
            by_input_block = source.reshape(len(blocks), part[0].shape[4], -1)
            bricks = _split(by_input_block, [_brick_size(layout, target) for target in part])
            for target, brick in zip(part, bricks, strict=True):
                _unpack(brick.reshape(*brick.shape[:2], *_brick_shape(layout, target)), target)
        at = end
    if stream[at:].any():
        raise Fault(f"its weight stream holds {stream.size} weights, but the kernel takes {at}")


def _cut(values: Array, axis: int, block: int) -> list[Array]:
    """Views of the whole blocks along `axis` and of the rest. In each, `axis` becomes (block, within it)."""
    size, before, after = values.shape[axis], values.shape[:axis], values.shape[axis + 1 :]
    runs = [(0, size // block, block), (size - size % block, 1, size % block)]
    return [
        values[(slice(None),) * axis + (slice(start, start + count * length),)].reshape(
            *before, count, length, *after
        )
        for start, count, length in runs
        if count and length
    ]


def _split(stream: Array, sizes: list[int]) -> list[Array]:
    return [stream[..., end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _sub_kernels(layout: WeightLayout, blocks: Array) -> list[Array]:
    (height, width), (rows, columns) = layout.kernel, layout.sub_kernel
    corners = product(range(0, height, rows), range(0, width, columns))
    return [blocks[:, :, y : y + rows, x : x + columns] for y, x in corners]


def _unpack(bricks: Array, target: Array) -> None:
    """`bricks` has the axes of `_brick_shape`, after those of the output blocks and the input blocks."""
    output_blocks, outputs, rows, columns, input_blocks, inputs = target.shape
    ordered = bricks[:, :, :, :, : rows * columns].transpose(0, 3, 6, 4, 1, 2, 5, 7)
    padded = ordered.reshape(output_blocks, -1, rows, columns, input_blocks, math.prod(ordered.shape[5:]))
    target[...] = padded[:, :outputs, ..., :inputs]


def _brick_size(layout: WeightLayout, target: Array) -> int:
    return math.prod(_brick_shape(layout, target))


def _brick_shape(layout: WeightLayout, target: Array) -> tuple[int, ...]:
    """Counts of: outer input micro-blocks, output micro-blocks, taps, inner ones, outputs, inputs."""
    _, outputs, rows, columns, _, inputs = target.shape
    taps, micro = rows * columns, layout.output_micro_block
    groups = -(-outputs // micro)
    if layout.depthwise:
        return 1, groups, taps + -taps % 4, 1, micro, 1
    if layout.part_kernel_first:
        padded_taps = taps + -taps % (2 if layout.input_bits == 16 else 4)
        return -(-inputs // _INPUT_MICRO_BLOCK), groups, padded_taps, 1, micro, _INPUT_MICRO_BLOCK
    return 1, groups, taps, layout.input_block // _INPUT_MICRO_BLOCK, micro, _INPUT_MICRO_BLOCK
