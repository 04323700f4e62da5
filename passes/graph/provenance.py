"""The source model's names, carried on nodes through every pass so that messages speak the user's words."""

import onnx_ir as ir

from ..base.errors import Refusal

_NAME = "hilt.source_name"
_OP = "hilt.source_op"
_FOLDED = "folded_names"


def set_source(node: ir.Node, name: str, op: str) -> None:
    """Record the module path or node name, and the operator, that `node` came from."""
    node.metadata_props[_NAME] = name
    node.metadata_props[_OP] = op


def has_source(node: ir.Node) -> bool:
    return _NAME in node.metadata_props


def source_of(node: ir.Node) -> tuple[str, str]:
    """The source's name and operator. A node that has none recorded is its own source."""
    own_name = node.name or next((value.name for value in node.outputs if value.name), "unnamed")
    return node.metadata_props.get(_NAME, own_name), node.metadata_props.get(_OP, node.op_type)


def refusal(node: ir.Node, reason: str) -> Refusal:
    name, op = source_of(node)
    return Refusal(op=op, node=name, reason=reason)


def note_folded(node: ir.Node, into: ir.Node) -> None:
    """Record that the source of `into` now does the work of that of `node` too."""
    assert into.graph is not None
    into.graph.meta.setdefault(_FOLDED, set()).add((source_of(node)[0], source_of(into)[0]))


def folded_names(graph: ir.Graph) -> set[tuple[str, str]]:
    """Each with the name that it was folded into."""
    return set(graph.meta.get(_FOLDED, ()))
