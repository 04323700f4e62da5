"""Whole quotients and remainders. An error of one bit in the quotient would move them by a whole step."""

from functools import partial

import numpy as np
import onnx_ir as ir

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, is_float, op_name, operands, produced_by
from hilt.passes.graph.rewrite import Rule

from .functions import with_sign_of
from .rounding import less_product, quotient

# Each takes 21 bits or more off the quotient, so quotients up to 2**63 leave an exact remainder.
_REDUCTIONS = 3
_LARGEST_WITH_A_FRACTION = 2.0**23


def _is_above_floor(b: Builder, rest: ir.Value, y: ir.Value) -> ir.Value:
    """Whether the truncated quotient that left `rest` is."""
    signs_differ = b("Xor", b("Greater", 0, rest), b("Greater", 0, y))
    return b("And", signs_differ, b("Not", b("Equal", rest, 0)))


def _with_sign_of_divisor(b: Builder, rest: ir.Value, y: ir.Value) -> ir.Value:
    return b("Where", _is_above_floor(b, rest, y), b("Add", rest, y), rest)


def _mod(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value | None:
    """It has the sign of x with `fmod`, and else that of y. The primitive is of floats, with `fmod`."""
    if is_float(x):
        return None if attribute(node, "fmod") else b("hilt.FloorMod", x, y)
    rest = b("Sub", x, b("Mul", b("Div", x, y), y))
    return rest if attribute(node, "fmod") or dtype_of(x).kind == "u" else _with_sign_of_divisor(b, rest, y)


def _float_mod(is_exact: bool, b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    if replacement := _mod(b, node, x, y):
        return replacement
    size, period = (b("Abs", b.cast(each, np.promote_types(dtype_of(x), np.float32))) for each in (x, y))
    rest, reciprocal = size, b("Reciprocal", period)
    for _ in range(_REDUCTIONS if is_exact else 1):
        nearest = b("Floor", b("Add", b("Mul", rest, reciprocal), 0.5))
        rest = (
            less_product(b, rest, nearest, period) if is_exact else b("Sub", rest, b("Mul", nearest, period))
        )
    rest = b("Where", b("Greater", 0, rest), b("Add", rest, period), rest)
    return with_sign_of(b, b.cast(b("Where", b("Greater", period, size), size, rest), dtype_of(x)), x)


def _floor_div(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value:
    rest = b("Mod", x, y, fmod=1)
    truncated = b("Round", b("Div", b("Sub", x, rest), y))
    floored = b("Where", _is_above_floor(b, rest, y), b("Sub", truncated, 1), truncated)
    return b("Where", b("Equal", y, 0), b("Div", x, y), floored)


def _divide_to_the_last_bit(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value | None:
    """Where the quotient is then rounded. TOSA has only x * (1 / y), and 41 * (1 / 41) is below 1."""
    if (
        not is_float(x)
        or x.dtype == ir.DataType.FLOAT16
        or not any(map(_rounds, node.outputs[0].consumers()))
    ):
        return None
    estimate, exact = b("Mul", x, b("Reciprocal", y)), quotient(b, x, y, _LARGEST_WITH_A_FRACTION)
    # An infinity among the operands makes the correction NaN.
    is_usable = b("And", b("Greater", _LARGEST_WITH_A_FRACTION, b("Abs", estimate)), b("Equal", exact, exact))
    return b("Where", is_usable, exact, estimate)


def _rounds(node: ir.Node) -> bool:
    to_integers = op_name(node) == "Cast" and ir.DataType(attribute(node, "to")).is_integer()
    return to_integers or op_name(node) in ("Ceil", "Floor", "Round")


def _rounded_division(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value | None:
    if not (division := produced_by(x, "Div")):
        return None
    # On the way to a remainder, the quotient's error is multiplied by the divisor.
    add = b.wide if all(op_name(user) == "Mul" for user in node.outputs[0].consumers()) else b
    return add("hilt.RoundedDiv", *operands(division), up=int(op_name(node) == "Ceil"))


RULES: dict[str, Rule] = {"Mod": _mod}


def rules_for(capabilities: Capabilities) -> dict[str, Rule]:
    if capabilities.profile == "int":
        return dict.fromkeys(("Ceil", "Floor"), _rounded_division)
    rules: dict[str, Rule] = {
        "Mod": partial(_float_mod, capabilities.precision in ("fp32", "tf32")),
        "hilt.FloorDiv": _floor_div,
        "hilt.FloorMod": lambda b, node, x, y: _with_sign_of_divisor(b, b("Mod", x, y, fmod=1), y),
    }
    return rules | {"Div": _divide_to_the_last_bit} if capabilities.takes_tosa else rules
