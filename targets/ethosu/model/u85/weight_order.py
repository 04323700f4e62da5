"""The order in which a U85 consumes weights, and the streams that carry them."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from hilt.passes.base.program import Array

from ..memory import Access
from ..registers import Fault, Registers
from ..weight_codec import decompress
from ..weights import Encoded
from ..window import Window
from .fast_weights import decode_fast

_DECODERS = {128: 1, 256: 1, 512: 2, 1024: 4, 2048: 4}
_MICRO_BLOCK_AREAS = (1, 2, 4, 4, 8, 16)
_DEALT = 4
"""Output channels go to the decoders in turn, this many at a time."""


def micro_block_depth(registers: Registers) -> int:
    code, macs = registers.field("ACC_FORMAT", 8, 3), registers.npu.macs
    depth = macs // (8 * _MICRO_BLOCK_AREAS[code]) if code < len(_MICRO_BLOCK_AREAS) else 0
    if not max(8, _DEALT * _DECODERS[macs]) <= depth <= 64:
        raise Fault(f"ACC_FORMAT has the micro-block {code}, which the {registers.npu.name} lacks")
    return depth


@dataclass(frozen=True)
class _SubKernel:
    ys: Array
    xs: Array
    """Of its taps, in the order of the stream."""

    slots: Array
    """The place of each among the `length` that the stream has for taps. The others hold zeros."""

    length: int


@dataclass(frozen=True)
class WeightLayout:
    """All that decides the order. Pairs are (y, x)."""

    shape: tuple[int, int, int, int]
    """Outputs, kernel y, kernel x, and inputs per output: 1 for a depthwise convolution."""

    is_fast: bool
    decoders: int
    output_block: int
    output_micro_block: int
    input_block: int
    input_micro_block: int
    input_group: int
    sub_kernel: tuple[int, int]
    phases: tuple[int, int]
    tap_run: int
    """A sub-kernel's taps are filled up to a multiple of this."""

    gap: int
    """Empty taps after each such run."""

    @classmethod
    def of(cls, registers: Registers, window: Window, outputs: int, *, depthwise: bool) -> "WeightLayout":
        is_fast, is_sparse = (bool(registers.field("WEIGHT_FORMAT", bit)) for bit in (0, 4))
        is_wide, macs = window.input.dtype.itemsize == 2, registers.npu.macs
        micro_block, phases, gap = micro_block_depth(registers), window.stride, 0
        if depthwise:
            if is_fast or is_sparse:
                raise Fault("a depthwise convolution has neither fast nor sparse weights")
            input_block, input_micro_block, tap_run = 1, 1, 10
            gap = 6 if macs > 512 else 2 if is_wide or macs == 512 else 0
        elif registers.field("KERNEL_STRIDE", 2):  # part kernel first
            input_block, tap_run = 16, 10 if is_sparse or is_wide else 5
            input_micro_block = 8 if is_wide and not is_sparse else 16
        else:  # depth first, whose input block is in no register
            is_narrow = not is_sparse and macs <= 256 and micro_block == 16
            input_block = input_micro_block = 32 if is_narrow else 128 if is_sparse and not is_wide else 64
            phases, tap_run = (1, 1), 1
        return cls(
            (outputs, *window.kernel, 1 if depthwise else window.input.shape[2]),
            is_fast,
            _DECODERS[macs],
            registers.field("OFM_BLK_DEPTH_M1", 0, 10) + 1,
            micro_block,
            input_block,
            input_micro_block,
            1 if depthwise else 16 if is_sparse else 8,
            (8 // window.dilation[0], 8 // window.dilation[1]),
            phases,
            tap_run,
            gap,
        )

    def streams(self, registers: Registers) -> list[Access | None]:
        """A decoder that gets no output channel may have none."""
        region, accesses = registers.field("WEIGHT_REGION", 0, 3), list[Access | None]()
        for number in range(1 if self.is_fast else self.decoders):
            name = f"WEIGHT{number or ''}"
            length = registers.field(f"{name}_LENGTH", 0, 32)
            if not length and number * _DEALT < self.shape[0]:
                raise Fault(f"{name}_LENGTH is 0")
            accesses.append(Access(region, registers.address(f"{name}_BASE"), (length,)) if length else None)
        return accesses

    def decode(self, encoded: Encoded) -> Array:
        stream, at = self._merged(encoded), 0
        values = np.empty(self.shape, stream.dtype)
        outputs, _, _, inputs = self.shape
        for number, output in enumerate(range(0, outputs, self.output_block)):
            # Each output block starts with the input block that the one before it ended with.
            for first in range(0, inputs, self.input_block)[:: -1 if number % 2 else 1]:
                block = values[output : output + self.output_block, ..., first : first + self.input_block]
                for sub_kernel in self._sub_kernels:
                    at += self._unpack(stream[at:], sub_kernel, block)
        return values

    def _unpack(self, stream: Array, sub_kernel: _SubKernel, block: Array) -> int:
        """Fill these taps of `block` from the start of `stream`. Returns how many values that took."""
        outputs, _, _, inputs = block.shape
        shape = (
            -(-inputs // self.input_micro_block),
            -(-outputs // self.output_micro_block),
            sub_kernel.length,
            self.input_micro_block // self.input_group,
            self.output_micro_block,
            self.input_group,
        )
        taps = stream[: math.prod(shape)].reshape(shape)[:, :, sub_kernel.slots].transpose(1, 4, 2, 0, 3, 5)
        padded = taps.reshape(shape[1] * shape[4], len(sub_kernel.slots), -1)
        block[:, sub_kernel.ys, sub_kernel.xs] = padded[:outputs, :, :inputs]
        return math.prod(shape)

    def _merged(self, encoded: Encoded) -> Array:
        """The values of all decoders, as one of them alone would get them."""
        streams = (
            [decode_fast(encoded[0])] if self.is_fast else [decompress(each) for each in encoded if each]
        )
        # The kernel's size is checked first, as a damaged one would have millions of sub-kernels.
        if (found := sum(each.size for each in streams)) < math.prod(self.shape):
            raise Fault(
                f"its weight stream holds {found} weights, but the kernel needs {math.prod(self.shape)}"
            )
        share = self._length() // len(encoded)
        for each in streams:
            # The fast format ends with spare bits, which may stand for any weight.
            if each.size < share or (not self.is_fast and each[share:].any()):
                raise Fault(f"its weight stream holds {each.size} weights, but the kernel takes {share}")
        if self.is_fast:
            run = self.output_micro_block * self.input_micro_block * self.tap_run // self.decoders
            by_decoder = streams[0][:share].reshape(-1, self.decoders, run).swapaxes(0, 1)
        else:
            by_decoder = np.zeros((self.decoders, share), np.result_type(*streams))
            by_decoder[[bool(each) for each in encoded]] = [each[:share] for each in streams]
        return by_decoder.reshape(self.decoders, -1, _DEALT * self.input_group).swapaxes(0, 1).ravel()

    def _length(self) -> int:
        """Of all streams together, with their padding."""

        def padded(size: int, block: int, micro_block: int) -> int:
            whole, rest = divmod(size, block)
            return whole * (block + -block % micro_block) + rest + -rest % micro_block

        outputs = padded(self.shape[0], self.output_block, self.output_micro_block)
        inputs = padded(self.shape[3], self.input_block, self.input_micro_block)
        return outputs * inputs * sum(each.length for each in self._sub_kernels)

    @cached_property
    def _sub_kernels(self) -> list[_SubKernel]:
        (_, height, width, _), (rows, columns), (step_y, step_x) = self.shape, self.sub_kernel, self.phases
        found = []
        for left, top in product(range(0, width, columns), range(0, height, rows)):
            ys, xs = range(top, min(top + rows, height)), range(left, min(left + columns, width))
            taps = [
                (y, x)
                for phase_y, phase_x in product(range(step_y), range(step_x))
                for row, y in enumerate(ys[phase_y::step_y])
                for x in xs[phase_x::step_x][:: -1 if row % 2 else 1]
            ]
            numbers, runs = np.arange(len(taps)), -(-len(taps) // self.tap_run)
            slots, (tap_ys, tap_xs) = numbers + numbers // self.tap_run * self.gap, np.transpose(taps)
            found.append(_SubKernel(tap_ys, tap_xs, slots, runs * (self.tap_run + self.gap)))
        return found
