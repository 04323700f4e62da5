"""Arithmetic, comparisons and activations."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from ..builder import Builder
from ..errors import Refused
from ..graph import dtype_of, integers_of, is_float, rank_of, scalar_of, shape_of
from ..rewrite import Rule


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


def _softplus(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """max(x, 0) + log(1 + exp(-|x|)), since the standard's log(1 + exp(x)) overflows."""
    return b("Add", b("Max", x, 0), b("Log", b("Add", b("Exp", b("Neg", b("Abs", x))), 1)))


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
    "Identity": lambda b, node, x: x,
    "Cast": lambda b, node, x: x if x.dtype == node.outputs[0].dtype else None,
    "CastLike": lambda b, node, x, like: b.cast(x, dtype_of(like)),
    "Clip": _clip,
    "Dropout": _dropout,
    "Less": lambda b, node, x, y: b("Greater", y, x),
    "LessOrEqual": lambda b, node, x, y: b("GreaterOrEqual", y, x),
    "Max": _pairwise,
    "Mean": _mean,
    "Min": _pairwise,
    "Relu": lambda b, node, x: b("Clip", x, 0),
    "Softplus": _softplus,
    "Sum": _sum,
}

INTEGER_RULES: dict[str, Rule] = {"Div": _divide_by_reciprocal}
