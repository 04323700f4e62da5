"""The rounding modes and the scales that registers hold."""

from ..registers import Fault, Registers
from ..scaling import Rounding

_MODES = (Rounding.DOUBLE, Rounding.TRUNCATE, Rounding.NATURAL)


def rounding_of(registers: Registers, precision: str) -> Rounding:
    mode = registers.field(precision, 14, 2)
    if mode >= len(_MODES):
        raise Fault(f"{precision} has the unknown rounding mode {mode}")
    return _MODES[mode]


def scale_of(registers: Registers, name: str) -> tuple[int, int]:
    """The multiplier and shift in OFM_SCALE or OPA_SCALE."""
    return registers.field(name, 0, 32), registers.field(name, 32, 6)
