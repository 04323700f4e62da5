"""PaddlePaddle's quantizers: exact arithmetic for float targets, and ONNX's quantizers for integer ones."""

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.frontends.onnx.paddle import invalid
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, operands
from hilt.passes.graph.provenance import source_of
from hilt.passes.graph.rewrite import Rule

from ..narrow_floats import narrow_floats
from .rounding import quotient, saturated, whole
from .small_floats import on_bfloat16_grid

_BFLOAT16 = ir.DataType.BFLOAT16
_STORED_TYPES = (ir.DataType.INT8, ir.DataType.UINT8, _BFLOAT16)
_LARGE = 1e30
"""Up to this, splitting a float32 does not overflow."""


def _checked(node: ir.Node, x: ir.Value) -> tuple[float, float]:
    """The scale and the shift, after those of Paddle's checks that need the input's type."""
    found = str(x.dtype).lower()
    if node.op_type == "quantize" and x.dtype != ir.DataType.FLOAT:
        raise invalid(node, f"its input must be float32, not {found}")
    if node.op_type != "quantize" and x.dtype not in _STORED_TYPES:
        raise invalid(node, f"its input must be int8, uint8 or bfloat16, not {found}")
    if attribute(node, "shift_in") and x.dtype != ir.DataType.UINT8:
        raise invalid(node, f"attribute 'shift_in', which is 1 if missing, must be 0 for {found} input")
    return attribute(node, "scale"), attribute(node, "shift")


def _reorder(b: Builder, node: ir.Node, x: ir.Value, like: ir.Value) -> ir.Value:
    scale, shift = _checked(node, x)
    real = b("Add", b("Mul", b.cast(x, np.float32), scale), shift)
    if like.dtype == _BFLOAT16:
        return b.cast(on_bfloat16_grid(b, real), dtype_of(like))
    return saturated(b, whole(b, real), dtype_of(like))


def _dequantize(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    scale, shift = _checked(node, x)
    return quotient(b, b("Sub", b.cast(x, np.float32), shift), b.constant(scale, np.float32), _LARGE)


def hold_bfloat16_in_float32(model: ir.Model) -> None:
    """Where only these ops meet bfloat16, their rules have rounded it, so float32 holds it exactly."""
    meeting = {
        source_of(node)[1]
        for node in model.graph
        if any(value.dtype == _BFLOAT16 for value in (*operands(node), *node.outputs))
    }
    own = {"quantize", "dequantize", "requantize"}
    if meeting & own and meeting <= own | {"output"}:
        narrow_floats(model, {_BFLOAT16})


def _require_integers(*values: ir.Value) -> None:
    if any(value.dtype == _BFLOAT16 for value in values):
        raise Refused("an integer target has no bfloat16; run it on tosa-fp")


def _map_steps(b: Builder, x: ir.Value, scale: float, shift: float, like: ir.Value) -> ir.Value:
    """Between quantizers of scale 1 the arithmetic becomes a table, which is exact for 8 bits."""
    steps = b("DequantizeLinear", x, np.ones((), np.float32), np.zeros((), dtype_of(x)))
    real = b("Add", b("Mul", steps, scale), shift)
    return b("QuantizeLinear", real, np.ones((), np.float32), np.zeros((), dtype_of(like)))


def _mirror(like: ir.Value) -> int:
    """ONNX's scales are positive. For a negative one, each step q is taken as this number less q."""
    limits = np.iinfo(dtype_of(like))
    return int(limits.min + limits.max)


def _grid(scale: float, shift: float, like: ir.Value) -> tuple[Array, Array]:
    if shift > np.iinfo(dtype_of(like)).max:
        raise Refused(f"its shift of {shift:g} is not an int8, as an integer target's zero point must be")
    zero_point = shift if scale > 0 else _mirror(like) - shift
    return np.array(1 / abs(scale), np.float32), np.array(zero_point, dtype_of(like))


def _keep_quantize(b: Builder, node: ir.Node, x: ir.Value, like: ir.Value) -> ir.Value:
    scale, shift = _checked(node, x)
    _require_integers(like)
    stored = b("QuantizeLinear", x, *_grid(scale, shift, like))
    return stored if scale > 0 else _map_steps(b, stored, -1, _mirror(like), like)


def _keep_dequantize(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    scale, shift = _checked(node, x)
    _require_integers(x)
    stored = x if scale > 0 else _map_steps(b, x, -1, _mirror(x), x)
    return b("DequantizeLinear", stored, *_grid(scale, shift, x))


def _tabulate_requantize(b: Builder, node: ir.Node, x: ir.Value, like: ir.Value) -> ir.Value:
    scale, shift = _checked(node, x)
    _require_integers(x)
    return _map_steps(b, x, scale, shift, like)


FLOAT_RULES: dict[str, Rule] = {
    "hilt.dequantize": _dequantize,
    "hilt.quantize": _reorder,
    "hilt.requantize": _reorder,
}
INTEGER_RULES: dict[str, Rule] = {
    "hilt.dequantize": _keep_dequantize,
    "hilt.quantize": _keep_quantize,
    "hilt.requantize": _tabulate_requantize,
}
