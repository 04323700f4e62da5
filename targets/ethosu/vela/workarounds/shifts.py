"""The shifts that Vela can put into the NPU's adder and multiplier."""

from hilt.passes.emit.tosa.ops import Ops

VELA_VERSIONS = ("5.2.0",)


class AdderShift(Ops):
    """Vela fuses the operands' RESCALEs into the adder at the shift that is built into it.

    With a larger factor they are operators of their own. With a small one it fuses them too, but wrongly.
    """

    int8_sum_factor = 2**19


class ShortProductShift(Ops):
    """Vela rounds a product twice if it is shifted further."""

    longest_product_shift = 31
