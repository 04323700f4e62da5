"""Elementwise ops that are together a function of one tensor, and so become one lookup table.

Any activation qualifies, however it is spelt: x * sigmoid(x), or the dozen nodes of a GELU.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..base.storage import INT8, INT16, DType
from ..graph.builder import is_wide
from ..graph.helpers import (
    constant_of,
    dtype_of,
    is_constant,
    is_float,
    op_name,
    operands,
    scalar_of,
    sole_consumer,
)
from ..graph.host import evaluate
from ..graph.primitives import ELEMENTWISE, ROUNDING, SELECTING
from .spread import Spread

_ARGUMENTS = "hilt.calibrated_arguments"
_SPREAD = "hilt.calibrated_spread"


def is_fused_activation(node: ir.Node) -> bool:
    """Whether `node` is a Clip that the op before it can apply as it rounds its own result."""
    if op_name(node) != "Clip":
        return False
    x = operands(node)[0]
    producer = x.producer()
    not_rounding = SELECTING | {"DequantizeLinear"}
    return producer is not None and op_name(producer) not in not_rounding and sole_consumer(x) is node


def _is_pointwise(node: ir.Node) -> bool:
    constants = filter(is_constant, operands(node))
    return op_name(node) in ELEMENTWISE and all(scalar_of(value) is not None for value in constants)


def _has_16_bits(argument: ir.Value, activations: DType = INT8) -> bool:
    """A table of such an argument interpolates, and so turns each jump of its function into a slope."""
    node = argument.producer()
    if node is not None and op_name(node) == "DequantizeLinear":
        return dtype_of(operands(node)[0]) == INT16
    return activations == INT16 or (node is not None and is_wide(node))


def tabulated_nodes(graph: ir.Graph, activations: DType = INT8) -> dict[ir.Node, ir.Value]:
    """The nodes of a float graph that go into tables, each with its table's argument."""
    excluded: set[ir.Node] = set()
    while True:
        arguments: dict[ir.Node | None, ir.Value] = {}
        for node in graph:
            if node in excluded or not _is_pointwise(node):
                continue
            variables = [value for value in operands(node) if not is_constant(value)]
            sources = {arguments.get(value.producer(), value) for value in variables}
            fuses = is_fused_activation(node) and variables[0].producer() not in arguments
            if len(sources) == 1 and all(map(is_float, sources)) and not fuses:
                arguments[node] = sources.pop()
        members = {node: argument for node, argument in arguments.items() if node is not None}
        # A table gives quantized floats, so a condition that is wanted outside it is an op of its own.
        escaping = {
            node
            for node in members
            if not is_float(node.outputs[0])
            and any(user not in members for user in node.outputs[0].consumers())
        }
        escaping |= {n for n, x in members.items() if op_name(n) in ROUNDING and _has_16_bits(x, activations)}
        if not escaping:
            return members
        excluded |= escaping


def note_arguments(node: ir.Node, least: float, greatest: float) -> None:
    """Record on a node of a table which arguments calibration saw. Unlike a grid's range, they may lack 0."""
    node.metadata_props[_ARGUMENTS] = f"{least} {greatest}"


def note_spread(node: ir.Node, spread: Spread) -> None:
    """Record where most arguments lie, for a table that has to be as exact there as 16 bits are."""
    node.metadata_props[_SPREAD] = f"{spread.mean} {spread.deviation} {spread.narrow_deviation}"


@dataclass(frozen=True)
class Table:
    argument: ir.Value
    nodes: list[ir.Node]
    """In an order in which they can be run."""

    @property
    def likely_arguments(self) -> tuple[float, float]:
        """Those within a factor of two of what calibration saw."""
        least, greatest = map(float, self.nodes[0].metadata_props.get(_ARGUMENTS, "-inf inf").split())
        return min(least / 2, least * 2), max(greatest / 2, greatest * 2)

    @property
    def spread(self) -> list[float]:
        """The three figures that `note_spread` has recorded, or none."""
        return list(map(float, self.nodes[0].metadata_props.get(_SPREAD, "").split()))

    def evaluate(self, points: Array) -> Array:
        arrays = {self.argument: points}
        for node in self.nodes:
            arrays |= {v: array for v in operands(node) if (array := constant_of(v)) is not None}
            arrays[node.outputs[0]] = evaluate(node, arrays)[0]
        return np.reshape(arrays[self.nodes[-1].outputs[0]], -1)


def table_ending_at(value: ir.Value) -> Table | None:
    """In a quantized graph, the table that computes `value` from one dequantized tensor, if there is one."""
    arguments: set[ir.Value] = set()
    ordered: dict[ir.Node, None] = {}
    pending = [value]
    while pending:
        node = pending[-1].producer()
        if node is None or op_name(node) == "DequantizeLinear":
            arguments.add(pending.pop())
        elif not _is_pointwise(node):
            return None
        elif waiting := [
            v
            for v in operands(node)
            if not is_constant(v) and v not in arguments and v.producer() not in ordered
        ]:
            pending += waiting
        else:
            ordered[node] = None
            pending.pop()
    # A lone Clip is a clamp, which is cheaper.
    ops = [op_name(node) for node in ordered]
    if len(arguments) != 1 or ops in ([], ["Clip"]):
        return None
    argument = arguments.pop()
    if ops in (["Ceil"], ["Floor"]) and _has_16_bits(argument):
        return None
    return Table(argument, list(ordered)) if is_float(argument) else None
