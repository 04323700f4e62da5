"""Normalization layers."""

import onnx_ir as ir

from ..builder import Builder
from ..errors import Refused
from ..graph import attribute, dtype_of, rank_of
from ..rewrite import Rule


def along_channels(b: Builder, parameter: ir.Value, x: ir.Value) -> ir.Value:
    """One number per channel, shaped and typed to broadcast against the channels-first `x`."""
    return b.reshape(b.cast(parameter, dtype_of(x)), (-1, *[1] * (rank_of(x) - 2)))


def _batch_norm(b: Builder, node: ir.Node, x: ir.Value, *parameters: ir.Value) -> ir.Value:
    if attribute(node, "training_mode"):
        raise Refused("it is in training mode; export the model for inference")
    gamma, beta, mean, variance = (along_channels(b, parameter, x) for parameter in parameters)
    factor = b.wide("Div", gamma, b.wide("Sqrt", b.wide("Add", variance, attribute(node, "epsilon"))))
    return b("Add", b.wide("Mul", x, factor), b.wide("Sub", beta, b.wide("Mul", mean, factor)))


RULES: dict[str, Rule] = {"BatchNormalization": _batch_norm}
