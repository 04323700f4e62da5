"""Calls that have no mapping, in the groups in which they go through torch.onnx."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import Node

DOMAIN = "hilt.unmapped"
"""Of the nodes that stand for such calls until they are translated."""


def is_plain(example: Any) -> bool:
    """Whether it is a tensor that a mapping can take: dense, real, and of a shape that no data decides."""
    if isinstance(example, tuple | list):
        return all(each is None or is_plain(each) for each in example)
    if not isinstance(example, torch.Tensor) or example.is_nested:
        return False
    is_dense = example.layout == torch.strided and not example.is_quantized
    return is_dense and not example.is_complex() and all(isinstance(size, int) for size in example.shape)


@dataclass(frozen=True, eq=False)
class Call:
    node: Node
    stand_in: ir.Node
    """It has an input for each of `operands`, and an output for each result."""

    operands: Sequence[Node]
    constants: dict[Node, Any]
    """The arguments that ONNX has no value for, such as a branch's graph or a complex weight."""


@dataclass(eq=False)
class Group:
    """One call, or several that pass each other what is not a plain tensor, such as a Python number."""

    calls: list[Call] = field(default_factory=list)
    inputs: list[tuple[Call, int]] = field(default_factory=list)
    """Each as a call and the index of its operand."""

    outputs: list[tuple[Call, int]] = field(default_factory=list)
    """Each as a call and the index of its result."""


def groups_of(calls: Sequence[Call], used: set[ir.Value]) -> list[Group]:
    """Of `calls`, in order, the groups that give one of the `used` values to the rest of the graph."""
    makers = {value: call for call in calls for value in call.stand_in.outputs}
    leaders = {call: call for call in calls}

    def leader(call: Call) -> Call:
        while leaders[call] is not call:
            leaders[call] = leaders[leaders[call]]
            call = leaders[call]
        return call

    for call in calls:
        for operand, value in zip(call.operands, call.stand_in.inputs, strict=True):
            if value in makers and not is_plain(operand.meta.get("val")):
                leaders[leader(call)] = leader(makers[value])
    groups: dict[Call, Group] = {}
    for call in calls:
        group = groups.setdefault(leader(call), Group())
        group.calls.append(call)
        for index, value in enumerate(call.stand_in.inputs):
            if value not in makers or leader(makers[value]) is not leader(call):
                group.inputs.append((call, index))
    for group in groups.values():
        members = {call.stand_in for call in group.calls}
        group.outputs = [
            (call, index)
            for call in group.calls
            for index, value in enumerate(call.stand_in.outputs)
            if value in used and (value.is_graph_output() or _is_read_outside(value, members, used))
        ]
    return [group for group in groups.values() if group.outputs]


def _is_read_outside(value: ir.Value, members: set[ir.Node], used: set[ir.Value]) -> bool:
    return any(node not in members and not used.isdisjoint(node.outputs) for node in value.consumers())
