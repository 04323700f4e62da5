"""A compiled TFLite model with operators on the CPU, as segments. Each one's entry is its operator's number.

The host runs those operators in TFLite Micro's kernels, on the file's own memory plan. Variables are
tensors that the segments pass on, so that a run which fails leaves them as they were.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from hilt.passes.base.errors import ToolError, UnsupportedModel
from hilt.passes.base.program import Array, Program, Segment
from hilt.passes.cutting.steps import Step, program_of
from hilt.passes.frontends.tflite.edit import keep_part, keep_subgraphs
from hilt.passes.frontends.tflite.model import NPU_OPERATOR, Operator, Subgraph, Tensor
from hilt.passes.frontends.tflite.parts import (
    ASSIGN,
    OF_VARIABLES,
    ONCE,
    READ,
    Part,
    Parts,
    Variable,
    is_plain,
    parts_of,
    require_followable,
    variables_in,
)

from . import micro
from .cutter import ports_of


def program_for(file: Segment) -> Program | None:
    """None if the NPU runs all of it at once."""
    parts = parts_of(file.data)
    graph = parts.graph
    if [each.op for each in graph.operators] == [NPU_OPERATOR]:
        return None
    require_followable(parts.model)
    _require_kernels(parts)
    on_host = [each for each in graph.operators if each.op != NPU_OPERATOR]
    firsts = parts.first_values()

    def first_value(place: Hashable) -> Array:
        if isinstance(place, str):  # whether a CALL_ONCE has run
            return np.array(False)
        return firsts[place] if place in firsts else _constant(graph.tensors[place])  # type: ignore[call-overload]

    steps = [_step(file, parts, number, part) for number, part in parts.by_number.items()]
    nodes = (each.refusal("Vela has left it on the CPU") for each in on_host)
    return program_of(file, graph.inputs, steps, graph.outputs, first_value, nodes)


def run_on_host(segment: Segment, inputs: Sequence[Array]) -> Sequence[Array]:
    parts, number = parts_of(segment.data), int(segment.entry)
    part = parts.by_number[number]
    if part.operator.op == ONCE:
        return inputs if inputs[0] else [np.array(True), *_assigned_by(parts, part.operator)]
    if part.operator.op in OF_VARIABLES:
        return inputs
    tensors = parts.graph.tensors
    arrays = [x.reshape(tensors[n].shape) for n, x in zip(part.reads, inputs, strict=True)]
    return micro.run_stateless(parts.narrowed(number), arrays, len(part.writes), _arena_bytes(parts))


def misordered_read(data: bytes) -> str | None:
    parts, read = parts_of(data), dict[Variable, Operator]()
    for operator in parts.graph.operators:
        if operator.op == READ:
            read.setdefault(parts.variables[operator.inputs[0]], operator)
        elif operator.op == ONCE:
            firsts = parts.first_values()
            for variable, value in zip(
                _assignments(parts, operator), _assigned_by(parts, operator), strict=True
            ):
                if variable in read and (value.ravel() != firsts[variable].ravel()).any():
                    return f"it reads {read[variable].name} ahead of the {ONCE} that sets that variable"
    return None


def _step(file: Segment, parts: Parts, number: int, part: Part) -> Step:
    operator = part.operator
    segment = replace(file, inputs=(), outputs=(), origins=((operator.name, operator.op),), entry=str(number))
    segment = replace(segment, title=f"{operator.name} ({operator.op})")
    if operator.op == NPU_OPERATOR:
        inputs, outputs = (ports_of(parts.graph, each) for each in (part.reads, part.writes))
        return Step(replace(segment, inputs=inputs, outputs=outputs), part.reads, part.writes, part.waiting)
    segment = replace(segment, on_device=False)
    if operator.op == ONCE:
        places = [f"{ONCE} {number}", *_assignments(parts, operator)]
        return Step(segment, places, places)
    if operator.op == READ:
        return Step(segment, [parts.variables[operator.inputs[0]]], operator.outputs)
    if operator.op == ASSIGN:
        return Step(segment, operator.inputs[1:], [parts.variables[operator.inputs[0]]])
    return Step(segment, part.reads, part.writes, part.waiting)


def _callee(parts: Parts, once: Operator) -> tuple[int, Subgraph]:
    number = once.options["InitSubgraphIndex"]
    if not 0 < number < len(parts.model.subgraphs):
        raise UnsupportedModel("hilt", [once.refusal("the subgraph that it runs is missing")])
    return number, parts.model.subgraphs[number]


def _assignments(parts: Parts, once: Operator) -> dict[Variable, int]:
    """The tensor that each variable gets in its subgraph."""
    variables = variables_in(graph := _callee(parts, once)[1])
    return {variables[each.inputs[0]]: each.inputs[1] for each in graph.operators if each.op == ASSIGN}


def _assigned_by(parts: Parts, once: Operator) -> list[Array]:
    (number, graph), indices = _callee(parts, once), list(_assignments(parts, once).values())
    values = {}
    if computed := [n for n in indices if graph.tensors[n].data is None]:
        kept = [n for n, each in enumerate(graph.operators) if each.op not in OF_VARIABLES]
        data = keep_part(keep_subgraphs(parts.model.data, [number]), [], computed, kept)
        results = micro.run_stateless(data, [], len(computed), _arena_bytes(parts))
        values = dict(zip(computed, results, strict=True))
    return [values[n] if n in values else _constant(graph.tensors[n]) for n in indices]


def _constant(tensor: Tensor) -> Array:
    """One that nothing writes holds zeros."""
    if tensor.data is None:
        return np.broadcast_to(np.zeros((), tensor.type), tensor.shape)
    return np.frombuffer(tensor.data[: tensor.nbytes], tensor.type).reshape(tensor.shape)


def _arena_bytes(parts: Parts) -> int:
    return micro.arena_for([tensor for graph in parts.model.subgraphs for tensor in graph.tensors])


def _require_kernels(parts: Parts) -> None:
    refusals = []
    for number, part in parts.by_number.items():
        if odd := [x for n in (*part.reads, *part.writes) if not is_plain(x := parts.graph.tensors[n])]:
            refusals.append(
                part.operator.refusal(f"hilt cannot hold its {odd[0].type} tensor '{odd[0].name}'")
            )
        elif part.operator.op not in (NPU_OPERATOR, *OF_VARIABLES):
            try:
                micro.run_stateless(parts.narrowed(number), None, len(part.writes), _arena_bytes(parts))
            except ToolError as error:
                said = "; ".join(
                    " ".join(line.split()) for line in str(error).splitlines()[1:] if line.strip()
                )
                refusals.append(
                    part.operator.refusal(f"it is on the CPU, and {micro.NAME} cannot run it: {said}")
                )
    if refusals:
        raise UnsupportedModel("hilt", refusals)
