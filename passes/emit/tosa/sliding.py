"""Rearrange the input of a convolution or pool, so that its windows are within a target's limits."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hilt.passes.base.capabilities import WindowLimits

from .ops import Ops, around
from .tensor import Tensor


@dataclass(frozen=True)
class Slide:
    """A window's way along one spatial axis of a channels-last tensor."""

    windows: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """From the first window's first tap to the last one's last."""
        return (self.windows - 1) * self.stride + self.reach

    def after(self, size: int) -> int:
        return max(self.span - self.before - size, 0)

    def is_within(self, limits: WindowLimits) -> bool:
        return (
            self.stride <= limits.stride and self.dilation <= limits.dilation and self.reach <= limits.reach
        )


def slides_of(*per_axis: Sequence[int]) -> list[Slide]:
    """From a list for each field of Slide. A stride or dilation that is never taken becomes 1."""
    return [
        Slide(windows, kernel, stride if windows > 1 else 1, dilation if kernel > 1 else 1, before)
        for windows, kernel, stride, dilation, before in zip(*per_axis, strict=True)
    ]


def fitted(
    t: Ops, x: Tensor, slides: Sequence[Slide], fill: Tensor | None = None
) -> tuple[Tensor, list[int]]:
    """The input and the pads of a window op. TOSA wants no input left over.

    Padding becomes a PAD where there is too much of it, or a window lies wholly in it.
    """
    pads = [(slide.before, slide.after(size)) for slide, size in zip(slides, x.shape[1:], strict=False)]
    most = [min(slide.reach - 1, t.capabilities.windows.padding) for slide in slides]
    too_much = any(max(pair) > limit for pair, limit in zip(pads, most, strict=True))
    dilations = [slide.dilation for slide in slides]
    if too_much or (any(slide.before for slide in slides) and t.loses_padding(x, dilations)):
        x, pads = t.pad_for_windows(x, pads, fill), [(0, 0)] * len(slides)
    sizes = [slide.span - sum(pair) for slide, pair in zip(slides, pads, strict=True)]
    return t.slice(x, [0] * x.rank, (x.shape[0], *sizes, x.shape[-1])), [*itertools.chain(*pads)]


def repeated_channels(t: Ops, x: Tensor, times: int) -> Tensor:
    *pixels, channels = x.shape
    column = t.reshape(x, (math.prod(pixels), channels, 1))
    return t.reshape(t.concat([column] * times, 2), (*pixels, channels * times))


def unfolded(
    t: Ops, x: Tensor, slides: Sequence[Slide], chosen: Sequence[int], fill: Tensor | None = None
) -> tuple[Tensor, list[Slide]]:
    """Move the taps along the `chosen` spatial axes into the channels, which become [*taps, channel]."""
    amounts, remaining = [(0, 0)] * x.rank, list(slides)
    for index in chosen:
        slide = slides[index]
        whole_strides = replace(slide, kernel=slide.reach + -slide.reach % slide.stride, dilation=1)
        amounts[index + 1] = (slide.before, whole_strides.after(x.shape[index + 1]))
        remaining[index] = Slide(slide.windows, 1)
    x = t.pad(x, amounts, fill)
    for index in sorted(chosen, reverse=True):
        x = _unfolded_axis(t, x, index + 1, slides[index])
    return x, remaining


def _unfolded_axis(t: Ops, x: Tensor, axis: int, slide: Slide) -> Tensor:
    """Cut the axis into blocks of one stride: a tap is then the same columns of consecutive blocks."""
    blocks = x.shape[axis] // slide.stride
    x = t.slice_axis(x, axis, 0, blocks * slide.stride)
    outer, _, inner = around(x.shape, axis)
    rows = t.reshape(x, (outer, blocks, slide.stride * inner))
    # Taps that are neighbours in memory move together.
    run = slide.stride if slide.dilation == 1 and inner == x.shape[-1] else 1
    parts = []
    for tap in range(0, slide.kernel, run):
        block, column = divmod(tap * slide.dilation, slide.stride)
        count = min(run, slide.kernel - tap)
        part = t.slice(rows, (0, block, column * inner), (outer, slide.windows, count * inner))
        shape = (*x.shape[:axis], slide.windows, *x.shape[axis + 1 : -1], count * x.shape[-1])
        parts.append(t.reshape(part, shape))
    return t.concat(parts, x.rank - 1)


def window_per_row(
    t: Ops, x: Tensor, slides: Sequence[Slide], fill: Tensor | None = None
) -> tuple[Tensor, list[Slide]]:
    """[1, window, tap, channel], for the ops that keep channels apart."""
    channels, taps = x.shape[-1], slides[0].kernel * slides[1].kernel
    rows = x.shape[0] * slides[0].windows * slides[1].windows
    x, _ = unfolded(t, x, slides, (0, 1), fill)
    return t.reshape(x, (1, rows, taps, channels)), [Slide(rows, 1), Slide(1, taps)]
