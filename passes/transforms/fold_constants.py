"""Infer every shape, compute whatever does not depend on the inputs, and share repeated work."""

import onnx_ir as ir
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, DeduplicateInitializersPass

from ..graph.helpers import dtype_of
from ..graph.rewrite import Rule, rewrite
from . import control_flow


def fold_constants(model: ir.Model) -> None:
    rewrite(model, RULES)
    share_repeated_work(model)


def share_repeated_work(model: ir.Model) -> None:
    DeduplicateInitializersPass(size_limit=16)(model)
    CommonSubexpressionEliminationPass()(model)


RULES: dict[str, Rule] = {
    **control_flow.RULES,
    "Identity": lambda b, node, x: x,
    "CastLike": lambda b, node, x, like: b.cast(x, dtype_of(like)),
    "Cast": lambda b, node, x: x if x.dtype == node.outputs[0].dtype else None,
}
