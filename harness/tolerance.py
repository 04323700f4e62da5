"""How far outputs may be off. The plugin loads this file, so it imports nothing heavy."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from hilt.passes.base.errors import ConfigError


@dataclass(frozen=True)
class Tolerance:
    """Limits for `check`. Each that is left out keeps its default."""

    max_steps: int | None = None
    """The most that a stored integer may differ between the device and the deployed program's reference."""

    min_sqnr_db: float | None = None
    """The least signal-to-noise ratio of each output against the source model."""

    rtol: float | None = None
    atol: float | None = None
    """Each real value must be within `atol + rtol * abs(expected)`."""

    def __post_init__(self) -> None:
        steps, sqnr = self.max_steps, self.min_sqnr_db
        if steps is not None and not (_is_number(steps, Integral) and steps >= 0):
            raise ConfigError(f"Tolerance's max_steps must be a whole number, 0 or more, not {steps!r}")
        if sqnr is not None and not (_is_number(sqnr, Real) and not math.isnan(sqnr)):
            raise ConfigError(f"Tolerance's min_sqnr_db must be a number of decibels, not {sqnr!r}")
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (_is_number(value, Real) and 0 <= value < math.inf):
                raise ConfigError(f"Tolerance's {name} must be a finite number, 0 or more, not {value!r}")


def limits_of(tolerance: object) -> Tolerance:
    if not isinstance(tolerance, Tolerance | None):
        raise ConfigError(f"tolerance must be a hilt.harness.Tolerance, not {tolerance!r}")
    return tolerance or Tolerance()


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
