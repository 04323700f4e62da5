"""Which NPU gets which work-arounds. `Capabilities.ops` names these classes."""

from hilt.passes.emit.tosa.emulation import EmulatingOps

from .broadcasts import MergedAxes
from .columns import ColumnsAsRows
from .folded_copies import FencedCopies
from .lost_outputs import FencedOutputs
from .padding import PadBeforeSplitOps, SpareRow
from .repeated_constants import ConstantsInSram
from .reverse import Int32ReverseBySlices, ReverseAlongWidth
from .shifts import AdderShift, ShortProductShift
from .sums import SumsByConvolution
from .twin_layers import DistinctScales
from .widening import WideningByProduct


class U85Ops(
    AdderShift,
    ColumnsAsRows,
    DistinctScales,
    Int32ReverseBySlices,
    MergedAxes,
    ReverseAlongWidth,
    ShortProductShift,
    SpareRow,
    SumsByConvolution,
    WideningByProduct,
    EmulatingOps,
):
    """The tests show the need for these on the U55. No model can show that the U85 does without them."""


class OpsBeforeU85(ConstantsInSram, FencedOutputs, FencedCopies, PadBeforeSplitOps, U85Ops):
    """For the U55 and U65."""
