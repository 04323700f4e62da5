"""The width of the sums. What the U55 and U65 do beyond it is not known."""

from hilt.passes.base.program import Array

from ..registers import Fault, Registers
from ..scaling import magnitude

_BITS = {0: 32, 1: 40}


class Accumulator:
    def __init__(self, registers: Registers) -> None:
        self._format = registers.field("ACC_FORMAT", 0, 2)

    def check(self, sums: Array, bound: int) -> None:
        """Refuse sums that it cannot hold. `bound` is the largest that any input could give."""
        bits = _BITS.get(self._format)
        if bits is None:
            raise Fault(f"the model lacks accumulator format {self._format}")
        limit = 1 << (bits - 1)
        if bound >= limit and (int(sums.max()) >= limit or int(sums.min()) < -limit):
            raise Fault(f"a sum of magnitude {magnitude(sums)} overflows the {bits}-bit accumulator")
