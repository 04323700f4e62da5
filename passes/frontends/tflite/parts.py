"""A compiled model's operators one by one, as TFLite Micro takes them, and what each has to leave alone."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Array

from .edit import keep_part
from .model import ABSENT, NPU_OPERANDS, NPU_OPERATOR, Operator, Subgraph, Tensor, TfliteModel, read_model

HANDLE, READ, ASSIGN, ONCE = "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"
OF_VARIABLES = (HANDLE, READ, ASSIGN, ONCE)

Variable = tuple[bytes, bytes]
"""Its container and its name."""


@dataclass(frozen=True)
class Part:
    """One operator of the main subgraph.

    All share one arena. So the tensors that wait there for a later operator pass through it too, at
    their planned places, and come out spoilt if it writes over them.
    """

    operator: Operator
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    waiting: tuple[int, ...]


class Parts:
    def __init__(self, data: bytes) -> None:
        self.model = read_model(Path("model_vela.tflite"), data)
        self.graph = graph = self.model.main
        self.by_number = dict(_parts(graph))
        self.variables = variables_in(graph)
        """By the index of each handle."""

    def narrowed(self, number: int) -> bytes:
        part = self.by_number[number]
        return keep_part(self.model.data, part.reads, part.writes, [number])

    def first_values(self) -> dict[Hashable, Array]:
        """Of variable tensors by their indices, and of resource variables. TFLite Micro fills both alike."""
        found: dict[Hashable, Tensor] = {n: x for n, x in enumerate(self.graph.tensors) if x.is_variable}
        for graph in self.model.subgraphs:
            variables = variables_in(graph)
            for each in (each for each in graph.operators if each.op in (READ, ASSIGN)):
                found.setdefault(variables[each.inputs[0]], graph.tensors[(*each.inputs, *each.outputs)[1]])
        return {
            place: np.broadcast_to(np.array(x.zero_points[0] * (x.type == "int8")).astype(x.type), x.shape)
            for place, x in found.items()
        }


@lru_cache(maxsize=2)
def parts_of(data: bytes) -> Parts:
    return Parts(data)


def variables_in(graph: Subgraph) -> dict[int, Variable]:
    return {
        each.outputs[0]: (each.options["Container"] or b"", each.options["SharedName"] or b"")
        for each in graph.operators
        if each.op == HANDLE and each.outputs
    }


def require_followable(model: TfliteModel) -> None:
    """Of the other subgraphs, hilt sees only into those that set variables' first values."""
    refusals: list[Refusal] = []
    for operator in model.main.operators:
        hidden = (READ, ONCE) if operator.op == ONCE else OF_VARIABLES
        for inner in dict.fromkeys(_ops_behind(model, operator)):
            if inner in (NPU_OPERATOR, *hidden):
                refusals.append(
                    operator.refusal(f"it runs a subgraph with {inner}, which hilt cannot step through")
                )
    for graph in model.subgraphs:
        variables = variables_in(graph)
        for each in (each for each in graph.operators if each.op in (READ, ASSIGN)):
            operands = (*each.inputs, *each.outputs)
            if len(operands) != 2 or operands[0] not in variables or not is_plain(graph.tensors[operands[1]]):
                refusals.append(each.refusal("its variable is no plain tensor from a VAR_HANDLE beside it"))
    if refusals:
        raise UnsupportedModel("hilt", refusals)


def is_plain(tensor: Tensor) -> bool:
    return tensor.type in np.sctypeDict and np.dtype(tensor.type).kind in "biuf"


def _ops_behind(model: TfliteModel, operator: Operator) -> Iterator[str]:
    pending = list(seen := set(operator.callees))
    for number in pending:
        for each in model.subgraphs[number].operators if 0 <= number < len(model.subgraphs) else ():
            yield each.op
            pending += set(each.callees) - seen
            seen.update(each.callees)


def _parts(graph: Subgraph) -> Iterator[tuple[int, Part]]:
    tensors, last_reads = graph.tensors, dict[int, int]()
    for number, operator in enumerate(graph.operators):
        last_reads.update(dict.fromkeys(operator.inputs, number))
    last_reads.update(dict.fromkeys(graph.outputs, len(graph.operators)))
    waiting = list(graph.inputs)
    for number, operator in enumerate(graph.operators):
        is_npu = operator.op == NPU_OPERATOR
        reads, writes = (
            [n for n in each if n != ABSENT and tensors[n].data is None and tensors[n].type != "resource"]
            for each in (operator.inputs[NPU_OPERANDS * is_npu :], operator.outputs)
        )
        waiting = [n for n in waiting if last_reads.get(n, -1) > number]
        state = [] if is_npu else [n for n in reads if tensors[n].is_variable]  # the NPU's is its engine's
        reads, writes = ([n for n in each if not tensors[n].is_variable] for each in (reads, writes))
        beside = [
            n for n in waiting if tensors[n].arena_offset is not None and operator.op not in OF_VARIABLES
        ]
        if operator.op != HANDLE:
            read, written = (tuple(dict.fromkeys([*own, *state, *beside])) for own in (reads, writes))
            yield number, Part(operator, read, written, tuple(beside))
        waiting += writes
