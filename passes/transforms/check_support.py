"""Find every node of a decomposed graph that a target cannot run."""

import numpy as np
import onnx_ir as ir

from ..base.capabilities import Capabilities
from ..base.errors import Refused, UnsupportedModel
from ..emit.onnx import OPS, TYPES
from ..emit.tosa.tensor import storage_type
from ..graph.helpers import (
    constant_of,
    is_constant,
    is_float,
    is_static,
    op_name,
    operands,
    rank_of,
    shape_of,
)
from ..graph.primitives import LAID_OUT, PRIMITIVES
from ..graph.provenance import refusal
from ..graph.rewrite import refusal_reason
from .decompose import is_known

_HIGHEST_RANK = 6
_HAVE_WEIGHTS = ("Conv", "ConvTranspose", "hilt.Linear")


def check_support(model: ir.Model, capabilities: Capabilities) -> None:
    refusals = [refusal(node, reason) for node in model.graph if (reason := _why_not(node, capabilities))]
    if refusals:
        raise UnsupportedModel(capabilities.target, list(dict.fromkeys(refusals)))


def _why_not(node: ir.Node, capabilities: Capabilities) -> str | None:
    if not is_known(op_name(node)) and op_name(node) not in LAID_OUT:
        return "hilt has no lowering for this op"
    if reason := refusal_reason(node):
        return reason
    for value in operands(node):
        if not is_static(value):
            # The node that lost the shape is the one to blame.
            return None if value.producer() else f"its input '{value.name}' is not a tensor"
    is_tosa = capabilities.takes_tosa
    if op_name(node) not in (PRIMITIVES | LAID_OUT if is_tosa else OPS) or not is_static(node.outputs[0]):
        return "the shape of its output depends on the model's data"
    try:
        # The shape of a scalar is an empty list, and no tensor of the program.
        data = operands(node)[:1] if op_name(node) == "Reshape" else operands(node)
        for value in [*data, *node.outputs]:
            (_check_tensor if is_tosa else _check_type)(value)
    except Refused as error:
        return str(error)
    if capabilities.profile == "int" and op_name(node) in _HAVE_WEIGHTS:
        parameters = [
            constant_of(value) for value in operands(node)[1:] if is_constant(value) and is_float(value)
        ]
        if not all(np.isfinite(array).all() for array in parameters if array is not None):
            return "its weights hold NaN or infinity, which have no quantized value"
    return None


def _check_type(value: ir.Value) -> None:
    if value.dtype not in TYPES:
        raise Refused(f"this engine has no tensors of {str(value.dtype).lower()}")


def _check_tensor(value: ir.Value) -> None:
    storage_type(value)
    if rank_of(value) > _HIGHEST_RANK:
        raise Refused(f"it needs a tensor of {rank_of(value)} axes, and TOSA allows {_HIGHEST_RANK}")
    if 0 in shape_of(value):
        raise Refused(f"TOSA has no empty tensors, such as this one of shape {list(shape_of(value))}")
