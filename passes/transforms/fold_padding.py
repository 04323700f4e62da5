"""Fold zero padding of the spatial axes into the convolution that reads it."""

import onnx_ir as ir

from ..graph.builder import Builder
from ..graph.helpers import attribute, constant_of, operands, produced_by, rank_of, scalar_of, shape_of
from ..graph.provenance import note_folded
from ..graph.rewrite import rewrite


def fold_padding(model: ir.Model) -> None:
    rewrite(model, {"Conv": _fold})


def _fold(b: Builder, node: ir.Node, x: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value | None:
    pad = produced_by(x, "Pad")
    if pad is None:
        return None
    unpadded, amounts_value, fill = operands(pad)
    amounts = constant_of(amounts_value)
    if amounts is None or scalar_of(fill) != 0 or amounts.reshape(2, -1)[:, :2].any():
        return None
    pads = (amounts.reshape(2, -1)[:, 2:].reshape(-1) + attribute(node, "pads")).tolist()
    kernel = shape_of(weight)[2:]
    # A window that lies wholly in the padding is legal, but compilers handle it badly.
    if any(amount >= kernel[index % (rank_of(x) - 2)] for index, amount in enumerate(pads)):
        return None
    note_folded(pad, node)
    return b("Conv", unpadded, weight, bias, **{**node.attributes, "pads": pads})
