"""Which tensors share memory, so that an in-place op can be imported as one that returns a new tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from .builder import Unmapped
from .exported import op_name, quietly, results_of, schema_of
from .unmapped import is_plain


class NeedsFunctional(Unmapped):
    """Only a graph without in-place ops will do, as when a tensor is read after a write to a view of it."""


class Aliases:
    def __init__(self) -> None:
        self._sharing: dict[Node, list[Node]] = {}
        """For each tensor, all those that may lie in the same memory."""

        self._identity: dict[Node, Node] = {}
        """For calls that return their very input, the first node that gave that tensor."""

        self._writers: dict[Node, Node | None] = {}
        """For each tensor that was written, the call that did; None if it wrote through another view."""

    def current(self, node: Node) -> Node:
        """The node that gives what `node`'s tensor holds by now."""
        writer = self._writers.get(node, node)
        if writer is None:
            raise NeedsFunctional
        return writer

    def is_written(self, node: Node) -> bool:
        return node in self._writers

    def share(self, node: Node, bases: Sequence[Node]) -> None:
        sharing = self._sharing.setdefault(bases[0], [bases[0]]) if bases else []
        for base in bases[1:]:
            if (others := self._sharing.get(base, [base])) is not sharing:
                sharing += others
                self._sharing.update(dict.fromkeys(others, sharing))
        sharing.append(node)
        self._sharing[node] = sharing

    def add_mapped(self, node: Node, returns_input: bool) -> None:
        schema, base = schema_of(node), node.args[0] if node.args else None
        passed_on = returns_input and op_name(node) != "aten.clone" and not op_name(node).endswith("_copy")
        passed_on |= op_name(node).startswith("aten.unsafe_")  # views that do not say so
        if schema and isinstance(base, Node) and (passed_on or schema.returns[0].alias_info):
            if schema.is_mutable:
                self._write(node, base)
            elif "dropout" in op_name(node):
                self._identity[node] = self._identity.get(base, base)
            self.share(node, [base])

    def add_unmapped(self, node: Node) -> None:
        schema, operands = schema_of(node), node.all_input_nodes
        if any(operand.op == "get_attr" for operand in operands):
            raise NeedsFunctional  # The graph that it runs may write.
        if schema is None:
            return
        written = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        if written:
            plain = all(is_plain(each.meta.get("val")) for each in (node, *operands))
            if written != schema.arguments[:1] or len(schema.returns) != 1 or not plain:
                raise NeedsFunctional
            self.add_mapped(node, False)
        elif any(each.alias_info for each in schema.returns) or hides_a_view(node):
            self.share(node, operands)

    def _write(self, node: Node, base: Node) -> None:
        tensor = self._identity[node] = self._identity.get(base, base)
        for other in self._sharing.get(base, [base]):
            is_same = self._identity.get(other, other) is tensor
            self._writers[other] = node if is_same else None


def hides_a_view(node: Node) -> bool:
    """Whether it returns an operand's memory without declaring that, as einsum and meshgrid may."""
    op: Any = node.target
    schema = schema_of(node)
    if schema is None or any(each.alias_info for each in schema.returns):
        return False
    if not op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
        return False
    try:
        examples = {each: each.meta["val"] for each in node.all_input_nodes}
        blanks = {each: torch.empty(x.shape, dtype=x.dtype, device="meta") for each, x in examples.items()}
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), blanks.__getitem__)
        with quietly():
            results = results_of(op(*args, **kwargs))
        return any(x.untyped_storage() is y.untyped_storage() for x in results for y in blanks.values())
    except Exception:  # It needs values, which no view does.
        return False
