"""Applying a table of rewrite rules to a graph."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..base.errors import Refused
from .builder import Builder, add_constant
from .folding import folded_outputs, start_folding
from .helpers import bodies_of, is_static, op_name, operands
from .inference import infer

_Replacement = ir.Value | Sequence[ir.Value | None] | None
Rule = Callable[..., _Replacement]
"""`rule(builder, node, *inputs)` returns the values that replace the node's outputs, or None to leave it."""

_REFUSAL = "refusal"


def refusal_of(node: ir.Node) -> Refused | None:
    """Why a rule could not handle the node, if one has said so."""
    refused: Refused | None = node.meta.get(_REFUSAL)
    return refused


def forget_refusal(node: ir.Node) -> None:
    node.meta.pop(_REFUSAL, None)


def refusal_reason(node: ir.Node) -> str | None:
    return None if (refused := refusal_of(node)) is None else str(refused)


def rewrite(model: ir.Model, rules: Mapping[str, Rule], *, revisit: bool = True) -> None:
    """Apply `rules` in graph order and, with `revisit`, to the nodes that they add.

    On the way, shapes are inferred and constants folded. A node that is refused stays, with the reason.
    """
    pending, constants, is_changed = list(reversed(model.graph)), len(model.graph.initializers), False
    start_folding(model.graph)
    while pending:
        node = pending.pop()
        if node.graph is None or refusal_reason(node) or not all(map(is_static, operands(node))):
            continue
        builder = Builder(node) if op_name(node) in rules else None
        try:
            replacement = _folded(node) or (builder and _applied(rules[op_name(node)], builder, node))
            if replacement:
                _replace(node, replacement)
                is_changed = True
        except Refused as error:
            node.meta[_REFUSAL] = type(error)(*error.args)  # without the frames, and the arrays in them
            replacement = None
        if builder and not replacement:
            model.graph.remove(builder.created, safe=True)
        elif builder and revisit:
            pending += reversed(builder.created)
    if is_changed or len(model.graph.initializers) != constants:
        remove_unused(model)


def remove_unused(model: ir.Model) -> None:
    """Nodes and constants. onnx-ir's pass looks up each node's schema, which few graphs have a use for."""
    graph = model.graph
    for node in reversed(graph):
        if len(node.outputs) > 1 or None in node.inputs[-1:] or bodies_of(node):
            RemoveUnusedNodesPass()(model)
            return
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            graph.remove(node, safe=True)
    for name, value in list(graph.initializers.items()):
        if not (value.uses() or value.is_graph_output() or value.is_graph_input()):
            del graph.initializers[name]


def _folded(node: ir.Node) -> Sequence[ir.Value | None] | None:
    if not all(map(is_static, node.outputs)):
        infer(node)
    arrays = None if _names_output(node) else folded_outputs(node)
    return None if arrays is None or node.graph is None else [add_constant(node.graph, a) for a in arrays]


def _applied(rule: Rule, builder: Builder, node: ir.Node) -> Sequence[ir.Value | None] | None:
    if _names_output(node):
        return None
    replacement = rule(builder, node, *node.inputs)
    return [replacement] if isinstance(replacement, ir.Value) else replacement


def _names_output(node: ir.Node) -> bool:
    """Each graph output has an Identity of its own, which no rule touches."""
    return op_name(node) == "Identity" and node.outputs[0].is_graph_output()


def _replace(node: ir.Node, replacement: Sequence[ir.Value | None]) -> None:
    padded = [*replacement, *[None] * len(node.outputs)]
    pairs = []
    for index, (old, new) in enumerate(zip(node.outputs, padded, strict=False)):
        if not old.uses() and not old.is_graph_output():
            continue
        if new is None:
            raise Refused(f"its output {index} is not supported")
        if is_static(old) and (old.shape, old.dtype) != (new.shape, new.dtype):
            raise ValueError(
                f"{node.name} gives {old.dtype}{old.shape}, but its rewrite {new.dtype}{new.shape}"
            )
        pairs.append((old, new))
    for old, new in pairs:
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    _remove_with_dead_producers(node)


def _remove_with_dead_producers(node: ir.Node) -> None:
    """Rules ask whether a value has one consumer, so dead ones must not linger."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.graph is None or any(value.uses() or value.is_graph_output() for value in node.outputs):
            continue
        producers = [producer for value in operands(node) if (producer := value.producer())]
        node.graph.remove(node, safe=True)
        pending += producers
