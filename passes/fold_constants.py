"""Infer every shape, compute whatever does not depend on the inputs, and share repeated work."""

import onnx_ir as ir
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, DeduplicateInitializersPass

from . import control_flow
from .builder import Builder
from .graph import dtype_of
from .rewrite import Rule, rewrite


def fold_constants(model: ir.Model) -> None:
    rewrite(model, _RULES)
    share_repeated_work(model)


def share_repeated_work(model: ir.Model) -> None:
    DeduplicateInitializersPass(size_limit=16)(model)
    CommonSubexpressionEliminationPass()(model)


def _cast_like(b: Builder, node: ir.Node, x: ir.Value, like: ir.Value) -> ir.Value:
    return b.cast(x, dtype_of(like))


_RULES: dict[str, Rule] = {
    **control_flow.RULES,
    "Identity": lambda b, node, x: x,
    "CastLike": _cast_like,
    "Cast": lambda b, node, x: x if x.dtype == node.outputs[0].dtype else None,
}
