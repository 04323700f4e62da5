"""Which NPU gets which work-arounds. `Capabilities.ops` names these classes."""

from hilt.passes.emit.tosa.emulation import EmulatingOps

from .broadcasts import MergedAxes
from .chained_tables import TablesApart
from .clamped_widening import FencedWidening
from .columns import ColumnsAsRows
from .folded_copies import FencedCopies
from .long_axes import ShortTransposes, SumsWithoutLongTransposes
from .long_sums import FencedLongSums
from .lost_outputs import FencedOutputs
from .padding import PadBeforeSplitOps, SpareRow
from .repeated_constants import ConstantsInSram
from .reshaped_slices import FencedSlices
from .reverse import Int32ReverseBySlices, ReverseAlongWidth
from .selections import FencedSelections
from .shifts import AdderShift, ShortProductShift
from .sums import SumsByConvolution
from .thin_inputs import StrideInChannels
from .turned_outputs import UnfusedTurns
from .twin_layers import DistinctScales
from .widening import WideningByProduct


class SharedOps(
    StrideInChannels,
    FencedOutputs,
    FencedCopies,
    FencedLongSums,
    PadBeforeSplitOps,
    ColumnsAsRows,
    DistinctScales,
    ShortProductShift,
    SpareRow,
    SumsByConvolution,
    WideningByProduct,
    EmulatingOps,
):
    """What every Ethos-U needs."""


class OpsBeforeU85(
    ConstantsInSram,
    AdderShift,
    Int32ReverseBySlices,
    MergedAxes,
    ReverseAlongWidth,
    ShortTransposes,
    SumsWithoutLongTransposes,
    SharedOps,
):
    """For the U55 and U65."""


class U85Ops(TablesApart, FencedWidening, UnfusedTurns, FencedSlices, FencedSelections, SharedOps):
    """Vela fuses and chains more for the U85, and has more ways to get that wrong."""
