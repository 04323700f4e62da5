"""Rounding a float32 to bfloat16 or to an 8-bit float, and keeping it in float32."""

import math

import onnx_ir as ir

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.domain.floats import FORMATS
from hilt.passes.graph.helpers import attribute
from hilt.passes.graph.rewrite import Rule

from .functions import with_sign_of
from .rounding import leading_bits, whole

_LARGE = 1e30
"""Up to this, splitting a float32 does not overflow."""


def on_bfloat16_grid(b: Builder, x: ir.Value) -> ir.Value:
    bits = FORMATS[ir.DataType.BFLOAT16][0]
    reduced = b("Clip", b("Mul", x, 2.0**-32), -(2.0**96), 2.0**96)
    large = b("Mul", leading_bits(b, reduced, bits), 2.0**32)
    return b("Where", b("Greater", b("Abs", x), _LARGE), large, leading_bits(b, x, bits))


def _on_float8_grid(b: Builder, x: ir.Value, dtype: ir.DataType, saturates: bool) -> ir.Value:
    bits, exponent, largest = FORMATS[dtype]
    step, limit = 2.0 ** (exponent - bits + 1), largest if saturates else 2 * largest
    subnormal = b("Mul", whole(b, b("Mul", x, 1 / step)), step)
    normal = leading_bits(b, b("Clip", x, -limit, limit), bits)
    result = b("Where", b("Greater", 2.0**exponent, b("Abs", x)), subnormal, normal)
    if saturates:
        return result
    beyond = math.inf if dtype == ir.DataType.FLOAT8E5M2 else math.nan
    overflows = b("Greater", b("Abs", result), largest)
    return b("Where", overflows, with_sign_of(b, b.constant(beyond, "float32"), x), result)


def rules_for(capabilities: Capabilities) -> dict[str, Rule]:
    def rounded(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
        dtype = ir.DataType(attribute(node, "like"))
        if dtype == ir.DataType.BFLOAT16:  # which is no coarser than what the other targets round to anyway
            is_exact = capabilities.profile == "fp" and capabilities.precision == "fp32"
            return on_bfloat16_grid(b, x) if is_exact else x
        if capabilities.precision in ("fp16", "bf16"):
            raise Refused(f"rounding to {str(dtype).lower()} takes float32, and this engine has less")
        return _on_float8_grid(b, x, dtype, attribute(node, "saturate"))

    return {"hilt.RoundFloat": rounded}
