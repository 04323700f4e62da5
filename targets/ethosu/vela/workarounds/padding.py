"""Keep the padding that Vela would drop from a convolution or pool."""

from collections.abc import Sequence

from hilt.passes.emit.tosa.ops import Ops
from hilt.passes.emit.tosa.tensor import Tensor

from .long_axes import LONGEST_AXIS

VELA_VERSIONS = ("5.2.0",)


class PadBeforeSplitOps(Ops):
    """Vela drops the top and left padding of an op that it splits up, if a SLICE feeds that op."""

    def loses_padding(self, x: Tensor, dilations: Sequence[int]) -> bool:
        return x.shape[0] > 1 or max(x.shape) > LONGEST_AXIS or max(dilations) > 2


class SpareRow(Ops):
    """A row too many, which a SLICE takes off again, keeps Vela from folding a PAD of zeros back in."""

    def pad_for_windows(self, x: Tensor, pads: Sequence[tuple[int, int]], fill: Tensor | None) -> Tensor:
        (top, bottom), *others = pads
        return super().pad_for_windows(x, [(top, bottom + 1), *others], fill)
