"""torch.cond and torch.while_loop, whose bodies are imported as any other calls."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import GraphModule

from .builder import Builder, Unmapped, Value

Inline = Callable[[ir.Graph, str, GraphModule, Sequence[Value]], list[Value]]
"""`inline(graph, name, body, arguments)` adds the body's calls to the graph, and returns its results."""


def _subgraph(name: str, inputs: Sequence[Value] = ()) -> ir.Graph:
    return ir.Graph(inputs, [], nodes=[], name=name)


def _close(graph: ir.Graph, g: Builder, results: Sequence[Value]) -> ir.Graph:
    """A subgraph may not return a value from outside."""
    inner = g.inside(graph)
    graph.outputs.extend(inner.op("Identity", result) for result in results)
    return graph


def _cond(
    g: Builder, inline: Inline, condition: Value, then: GraphModule, otherwise: GraphModule, operands: Any
) -> list[Value | None]:
    if not all(isinstance(each, Value) for each in (condition, *operands)):
        raise Unmapped
    branches = {}
    for key, body in (("then_branch", then), ("else_branch", otherwise)):
        graph = _subgraph(name := g.new_name())
        branches[key] = _close(graph, g, inline(graph, name, body, operands))
    return [*g.many("If", [g.cast(condition, ir.DataType.BOOL)], branches, len(g.examples))]


def _while_loop(
    g: Builder, inline: Inline, test: GraphModule, step: GraphModule, carried: Any, fixed: Any
) -> list[Value | None]:
    if not all(isinstance(each, Value) for each in (*carried, *fixed)):
        raise Unmapped
    counters = [ir.val(g.new_name(), dtype, []) for dtype in (ir.DataType.INT64, ir.DataType.BOOL)]
    state = [Value(name=g.new_name(), type=each.type, shape=each.shape) for each in carried]
    body = _subgraph(g.new_name(), [*counters, *state])
    state = inline(body, g.new_name(), step, [*state, *fixed])
    _close(body, g, [*inline(body, g.new_name(), test, [*state, *fixed]), *state])
    starts = inline(g.graph, g.new_name(), test, [*carried, *fixed])
    return [*g.many("Loop", [None, *starts, *carried], {"body": body}, len(carried))]


CONTROL_FLOW: dict[Any, Callable[..., list[Value | None]]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
}
