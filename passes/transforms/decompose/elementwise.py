"""Arithmetic, comparisons and activations."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import (
    attribute,
    constant_of,
    dtype_of,
    integers_of,
    is_float,
    rank_of,
    scalar_of,
    shape_of,
)
from hilt.passes.graph.rewrite import Rule

_LARGEST_EXPONENT = 8


def _clip(
    b: Builder, node: ir.Node, x: ir.Value, low: ir.Value | None = None, high: ir.Value | None = None
) -> ir.Value | None:
    """The primitive Clip is of floats, with constant scalar bounds that are in order."""
    bounds = [bound for bound in (low, high) if bound is not None]
    numbers = [number for bound in bounds if rank_of(bound) == 0 and (number := scalar_of(bound)) is not None]
    if is_float(x) and bounds and len(numbers) == len(bounds) and numbers == sorted(numbers):
        return None
    for op, bound in (("Max", low), ("Min", high)):
        if bound is not None:
            x = b(op, x, b.reshape(bound, ()))
    return x


def _pairwise(b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value | None:
    return None if len(inputs) == 2 else reduce(lambda x, y: b(node.op_type, x, y), inputs)


def _sum(b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value:
    if len(inputs) == 1:
        return inputs[0]
    return b("Add", reduce(lambda x, y: b.wide("Add", x, y), inputs[:-1]), inputs[-1])


def _mean(b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value:
    return b("Div", b.wide("Sum", *inputs), len(inputs))


def _prelu(b: Builder, node: ir.Node, x: ir.Value, slope: ir.Value) -> ir.Value:
    """With one slope it is a table. With several it is arithmetic, which needs no booleans."""
    known = constant_of(slope)
    if is_float(x) and known is not None and known.min() == known.max():
        return b("Where", b("Greater", 0, x), b("Mul", x, known.min()), x)
    return b("Add", b.wide("Clip", x, 0), b.wide("Mul", b.wide("Clip", x, None, 0), slope))


def _power(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value | None:
    """The primitive is of two floats of one type. Small whole and half exponents do without it."""
    exponent = scalar_of(y)
    if exponent is not None and 0 < abs(exponent) <= _LARGEST_EXPONENT:
        whole, fraction = divmod(abs(exponent), 1)
        if fraction in (0, 0.5) if is_float(x) else exponent == whole:
            x = b.with_rank(x, max(rank_of(x), rank_of(y)))
            factors = [x] * int(whole) + ([b("Sqrt", x)] if fraction else [])
            product = reduce(lambda left, right: b("Mul", left, right), factors)
            return product if exponent > 0 else b("Reciprocal", product)
    if not is_float(x):
        raise Refused(f"a power of integers needs a constant whole exponent from 1 to {_LARGEST_EXPONENT}")
    return None if x.dtype == y.dtype else b("Pow", x, b.cast(y, dtype_of(x)))


def _bit_shift(b: Builder, node: ir.Node, x: ir.Value, amount: ir.Value) -> ir.Value:
    """In two halves, so that each power of two fits TOSA's int32."""
    op = "Mul" if attribute(node, "direction") == "LEFT" else "Div"
    amount, result = b("Min", b.cast(amount, np.int64), 32), b.cast(x, np.int64)
    half = b("Div", amount, 2)
    for part in (half, b("Sub", amount, half)):
        result = b(op, result, b("Gather", [2**power for power in range(17)], part))
    return b.cast(result, dtype_of(x))


def _dropout(
    b: Builder, node: ir.Node, x: ir.Value, ratio: ir.Value | None = None, training: ir.Value | None = None
) -> list[ir.Value]:
    if training is not None and any(integers_of(training)) and scalar_of(ratio) != 0:
        raise Refused("in training mode it is random; export the model for inference")
    return [x, b.constant(np.ones(shape_of(x), bool))]


def _divide_by_reciprocal(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value | None:
    """Integer hardware has no division: the reciprocal is a constant, or comes from a table."""
    if not is_float(x) or scalar_of(x) is not None or scalar_of(y) is not None:
        return None
    return b("Mul", x, b.wide("Reciprocal", y))


RULES: dict[str, Rule] = {
    "BitShift": _bit_shift,
    "Clip": _clip,
    "Dropout": _dropout,
    "Less": lambda b, node, x, y: b("Greater", y, x),
    "LessOrEqual": lambda b, node, x, y: b("GreaterOrEqual", y, x),
    "Max": _pairwise,
    "Mean": _mean,
    "Min": _pairwise,
    "Pow": _power,
    "PRelu": _prelu,
    "Relu": lambda b, node, x: b("Clip", x, 0),
    "Sum": _sum,
}

INTEGER_RULES: dict[str, Rule] = {"Div": _divide_by_reciprocal}
