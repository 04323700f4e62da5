"""If, Scan and Loop, by writing out their bodies. The number of steps must be known."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from ..base.errors import Refused
from ..graph.builder import Builder
from ..graph.helpers import (
    attribute,
    bodies_of,
    constant_of,
    integers_of,
    is_constant,
    is_static,
    op_name,
    rank_of,
    shape_of,
)
from ..graph.limits import MAX_NODES
from ..graph.rewrite import Rule

MOST_STEPS = 1024
# Nested loops multiply, so the steps of each alone do not bound the work.

Scope = Mapping[ir.Value, ir.Value]
"""What stands for each value of the enclosing bodies."""


def _written_out(b: Builder, body: ir.Graph, arguments: Sequence[ir.Value], outer: Scope) -> list[ir.Value]:
    scope = {**outer, **dict(zip(body.inputs, arguments, strict=True))}
    scope |= {v: b.constant(constant_of(v)) for v in body.initializers.values() if v not in scope}

    def resolved(value: ir.Value) -> ir.Value:
        value = scope.get(value, value)
        if not is_static(value):
            raise Refused("its body reads a value of unknown shape")
        return value

    for node in body:
        b.graph.meta["nodes_written_out"] = b.graph.meta.get("nodes_written_out", 0) + 1
        if b.graph.meta["nodes_written_out"] > MAX_NODES:
            raise Refused(f"written out, the model's loops have over {MAX_NODES:,} nodes")
        op, inputs = op_name(node), [value and resolved(value) for value in node.inputs]
        if op in _BODIES:
            results: Sequence[ir.Value] = _BODIES[op](b, node, scope, *inputs)
        elif op == "Identity" and inputs[0]:
            results = [inputs[0]]
        else:
            results = b.many(op, inputs, dict(node.attributes), len(node.outputs))
        scope.update(zip(node.outputs, results, strict=True))
    return [resolved(value) for value in body.outputs]


def _if(b: Builder, node: ir.Node, scope: Scope, condition: ir.Value) -> list[ir.Value]:
    """A condition that depends on the data chooses between the results of both branches."""
    bodies = [attribute(node, "then_branch"), attribute(node, "else_branch")]
    if is_constant(condition):
        return _written_out(b, bodies[0 if any(integers_of(condition)) else 1], [], scope)
    pairs = list(zip(*(_written_out(b, body, [], scope) for body in bodies), strict=True))
    if any(shape_of(x) != shape_of(y) for x, y in pairs):
        raise Refused("its branches give different shapes, and its condition depends on the model's data")
    return [b("Where", b.reshape(condition, ()), x, y) for x, y in pairs]


def _limit_steps(steps: int) -> None:
    if not 0 < steps <= MOST_STEPS:
        raise Refused(f"it would be unrolled over {steps:,} steps; the limits are 1 and {MOST_STEPS:,}")


def _stacked(b: Builder, parts: Sequence[ir.Value], axis: int) -> ir.Value:
    return b.concat([b("Unsqueeze", part, [axis]) for part in parts], axis % (rank_of(parts[0]) + 1))


def _scan(b: Builder, node: ir.Node, scope: Scope, *inputs: ir.Value) -> list[ir.Value]:
    carried = len(inputs) - attribute(node, "num_scan_inputs")
    state, sequences, unset = list(inputs[:carried]), inputs[carried:], [0] * len([*inputs, *node.outputs])
    axes, backwards = (attribute(node, f"scan_input_{name}", unset) for name in ("axes", "directions"))
    steps = shape_of(sequences[0])[axes[0]]
    _limit_steps(steps)
    rows = []
    for time in range(steps):
        items = [
            b("Gather", x, np.array(steps - 1 - time if backward else time), axis=axis)
            for x, axis, backward in zip(sequences, axes, backwards, strict=False)
        ]
        results = _written_out(b, attribute(node, "body"), state + items, scope)
        state = results[:carried]
        rows.append(results[carried:])
    axes, backwards = (attribute(node, f"scan_output_{name}", unset) for name in ("axes", "directions"))
    columns = zip(zip(*rows, strict=True), axes, backwards, strict=False)
    return state + [_stacked(b, parts[:: -1 if backward else 1], axis) for parts, axis, backward in columns]


def _loop(
    b: Builder,
    node: ir.Node,
    scope: Scope,
    count: ir.Value | None = None,
    condition: ir.Value | None = None,
    *initial: ir.Value,
) -> list[ir.Value]:
    state, rows = list(initial), list[list[ir.Value]]()
    going = condition or b.constant(True)
    if count is not None and not is_constant(count):
        raise Refused("its number of steps depends on the model's data")
    while count is None or len(rows) < integers_of(count)[0]:
        if condition and not is_constant(going):
            raise Refused("when it stops depends on the model's data")
        if condition and not any(integers_of(going)):
            break
        _limit_steps(len(rows) + 1)
        arguments = [b.constant(len(rows), np.int64), going, *state]
        going, *results = _written_out(b, attribute(node, "body"), arguments, scope)
        state = results[: len(initial)]
        rows.append(results[len(initial) :])
    if len(node.outputs) > len(state):
        _limit_steps(len(rows))
    return state + [_stacked(b, parts, 0) for parts in zip(*rows, strict=True)]


_BODIES: dict[str, Callable[..., list[ir.Value]]] = {"If": _if, "Loop": _loop, "Scan": _scan}


def _replace(op: str, b: Builder, node: ir.Node, *inputs: ir.Value | None) -> list[ir.Value]:
    results = _BODIES[op](b, node, {}, *inputs)
    # The old bodies would otherwise still count as users of the values around them.
    for body in bodies_of(node):
        for inner in ir.traversal.RecursiveGraphIterator(body):
            inner.resize_inputs(0)
    return results


RULES: dict[str, Rule] = {op: partial(_replace, op) for op in _BODIES}
