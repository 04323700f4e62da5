"""Whole quotients, remainders and shifts. Those of integers never pass through floats."""

from functools import partial

import onnx_ir as ir

from .builder import Builder, Operand, Value, maps

# The largest power of two in int32, which is all that TOSA has.
_LONGEST_SHIFT = 30


def _wide_type(g: Builder) -> ir.DataType:
    """Runtimes lack some ops for narrower integers."""
    return g.dtype if g.dtype.itemsize >= 4 else ir.DataType.INT32


def _widened(g: Builder, *operands: Operand) -> list[Value]:
    return [g.op("Cast", g.cast(operand), to=int(_wide_type(g))) for operand in operands]


def _truncated_division(g: Builder, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """The quotient, the rest, and 1 where the quotient is above its floor."""
    quotient, zero = g.op("Div", x, y), g.constant(0, _wide_type(g))
    rest = g.op("Sub", x, g.op("Mul", quotient, y))
    signs_differ = g.op("Xor", g.op("Less", rest, zero), g.op("Less", y, zero))
    is_above = g.op("And", signs_differ, g.op("Not", g.op("Equal", rest, zero)))
    return quotient, rest, g.cast(is_above, _wide_type(g))


def _floored_division(g: Builder, x: Value, y: Value) -> Value:
    quotient, _, excess = _truncated_division(g, x, y)
    return g.op("Sub", quotient, excess)


@maps("div.Tensor_mode", "div.Scalar_mode", "divide.Tensor_mode", "divide.Scalar_mode")
def divide(g: Builder, x: Operand, y: Operand, rounding: str | None) -> Value:
    if not g.dtype.is_floating_point():
        x, y = _widened(g, x, y)
        return g.cast(_floored_division(g, x, y) if rounding == "floor" else g.op("Div", x, y))
    quotient = g.op("hilt.FloorDiv" if rounding == "floor" else "Div", g.cast(x), g.cast(y))
    if rounding != "trunc":
        return quotient
    # Not by a comparison with 0, which an integer target would make on a rounded quotient.
    above = g.op("Clip", g.op("Floor", quotient), g.constant(0))
    return g.op("Add", above, g.op("Clip", g.op("Ceil", quotient), None, g.constant(0)))


maps("floor_divide", "floor_divide.Scalar")(lambda g, x, y: divide(g, x, y, "floor"))


@maps("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def remainder(g: Builder, x: Operand, y: Operand) -> Value:
    if g.dtype.is_floating_point():
        return g.op("hilt.FloorMod", g.cast(x), g.cast(y))
    x, y = _widened(g, x, y)
    _, rest, excess = _truncated_division(g, x, y)
    return g.cast(g.op("Add", rest, g.op("Mul", excess, y)))


@maps("fmod.Tensor", "fmod.Scalar")
def fmod(g: Builder, x: Operand, y: Operand) -> Value:
    if g.dtype.is_floating_point():
        return g.op("Mod", g.cast(x), g.cast(y), fmod=1)
    return g.cast(_truncated_division(g, *_widened(g, x, y))[1])


def _powers_of_two(g: Builder, amount: Operand) -> list[Value]:
    """Factors whose product is 2**amount. To PyTorch, a negative amount shifts every bit out."""
    dtype, bits = _wide_type(g), g.dtype.bitwidth
    starts = range(0, bits, _LONGEST_SHIFT)
    if not isinstance(amount, Value):
        count = int(amount) if 0 <= amount < bits else bits
        return [
            g.constant(2 ** min(count - start, _LONGEST_SHIFT), dtype) for start in starts if start < count
        ]
    zero, (amount,) = g.constant(0, dtype), _widened(g, amount)
    amount = g.op("Where", g.op("Less", amount, zero), g.constant(bits, dtype), amount)
    powers, factors = g.constant([2**power for power in range(_LONGEST_SHIFT + 1)], dtype), []
    for start in starts:
        most = g.constant(min(bits - start, _LONGEST_SHIFT), dtype)
        part = g.op("Clip", g.op("Sub", amount, g.constant(start, dtype)), zero, most)
        factors.append(g.op("Gather", powers, part))
    return factors


def _shift(is_left: bool, g: Builder, x: Operand, amount: Operand) -> Value:
    (result,) = _widened(g, x)
    for factor in _powers_of_two(g, amount):
        result = g.op("Mul", result, factor) if is_left else _floored_division(g, result, factor)
    return g.cast(result)


for _side, _is_left in (("left", True), ("right", False)):
    maps(
        *(f"bitwise_{_side}_shift.{form}" for form in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")),
        *(f"__{_side[0]}shift__.{form}" for form in ("Tensor", "Scalar")),
    )(partial(_shift, _is_left))
