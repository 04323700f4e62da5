"""The NPUs' rounding, in exact fractions."""

import math
from fractions import Fraction

from hilt.targets.ethosu.model.scaling import Rounding


def rounded(product, shift, rounding):
    """The modes as Arm words them, in exact fractions. Double rounding is gemmlowp's two steps."""
    half = Fraction(1, 2)
    if rounding == Rounding.TRUNCATE:
        return math.trunc(Fraction(product, 2**shift))
    if rounding == Rounding.FLOOR:
        return math.floor(Fraction(product, 2**shift))
    if rounding == Rounding.SYMMETRIC:
        return (-1 if product < 0 else 1) * math.floor(Fraction(abs(product), 2**shift) + half)
    if rounding == Rounding.NATURAL or shift <= 31:
        return math.floor(Fraction(product, 2**shift) + half)
    high = math.floor(Fraction(product, 2**31) + half)
    if rounding == Rounding.DOUBLE_UP:
        return math.floor(Fraction(high, 2 ** (shift - 31)) + half)
    return (-1 if high < 0 else 1) * math.floor(Fraction(abs(high), 2 ** (shift - 31)) + half)
