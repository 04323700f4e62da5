"""Reads what the NPU's driver takes from a TFLite file that Vela wrote. Only the worker imports this file."""

import math
from pathlib import Path

from hilt.passes.base.errors import InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.program import Port, Segment
from hilt.passes.frontends.tflite.model import Tensor, read_model

from ...formats import format_of
from ..compiled import Compiled, Slot, Variable
from ..payload import parse_payload
from .core import Vela
from .refusals import left_on_cpu

_FIXED_OPERANDS = 4
"""Of the `ethos-u` operator: payload, constants, arena and fast arena. The inputs follow."""


def refuse_state(target: str, names: list[str]) -> None:
    if names:
        reason = "hilt keeps state only in TFLite's variable tensors; make it an input and an output"
        raise UnsupportedModel(target, [Refusal("variable", name, reason) for name in names])


def extract(model: bytes, log: str, segment: Segment, vela: Vela, target: str, compiler: str) -> Compiled:
    """Vela's TFLite output keeps the source's inputs and outputs in order, even unused and repeated ones."""
    graph, npu = read_model(Path("model_vela.tflite"), model).main, vela.npu
    if refused := left_on_cpu(graph, log):
        raise UnsupportedModel(target, refused)
    if len(graph.operators) != 1:
        reason = f"{compiler} made {len(graph.operators)} NPU programs of it, and hilt runs exactly one"
        raise UnsupportedModel(target, [Refusal("graph", "the whole model", reason)])
    operator = graph.operators[0]
    if len(operator.inputs) < _FIXED_OPERANDS:
        raise InputError("the model's ethos-u operator lacks its operands; compile the model again")
    payload, constants, arena, fast_arena = (graph.tensors[i] for i in operator.inputs[:_FIXED_OPERANDS])
    stream, weights = (bytes(each.data or b"") for each in (payload, constants))
    built_for = parse_payload(stream).npu or npu
    if built_for != npu:
        system = "corstone-320" if built_for.family == "u85" else "corstone-300"
        raise InputError(
            f"this model was compiled for the {built_for.name}, but {target} has an {npu.name}; use "
            f"--target={system}-{built_for.family}-{built_for.macs}, or the model from before Vela"
        )
    state = [graph.tensors[i] for i in operator.inputs[_FIXED_OPERANDS:] if i not in graph.inputs]
    keeps_state = format_of(segment).keeps_variables
    refuse_state(target, [each.name for each in state if not (keeps_state and each.is_variable)])

    def place(role: str, name: str, tensor: Tensor) -> Slot:
        offset = -1 if tensor.arena_offset is None else tensor.arena_offset - (arena.arena_offset or 0)
        if not 0 <= offset <= arena.nbytes - tensor.nbytes:
            raise ToolError(f"{compiler} placed {role} '{name}' outside the NPU's arena")
        return Slot(offset, tensor.nbytes)

    def slot(role: str, port: Port, tensor: Tensor) -> Slot:
        size = math.prod(port.shape) * port.device_dtype.itemsize
        if tensor.nbytes != size:
            raise ToolError(f"{compiler} gave {role} '{port.name}' {tensor.nbytes} bytes instead of {size}")
        return place(role, port.name, tensor)

    if (len(graph.inputs), len(graph.outputs)) != (len(segment.inputs), len(segment.outputs)):
        raise ToolError(
            f"{compiler} gave {len(graph.inputs)} inputs and {len(graph.outputs)} outputs "
            f"instead of {len(segment.inputs)} and {len(segment.outputs)}"
        )
    needed = {*operator.inputs, *graph.outputs}
    start = model.index(weights)
    return Compiled(
        npu,
        stream,
        weights,
        arena.nbytes,
        0 if fast_arena is arena else fast_arena.nbytes,
        inputs=tuple(
            slot("input", port, tensor) if i in needed and tensor.arena_offset is not None else None
            for port, i in zip(segment.inputs, graph.inputs, strict=True)
            for tensor in [graph.tensors[i]]
        ),
        outputs=tuple(
            slot("output", port, graph.tensors[i])
            for port, i in zip(segment.outputs, graph.outputs, strict=True)
        ),
        aliased_outputs=frozenset(n for n, i in enumerate(graph.outputs) if i in graph.inputs),
        variables=tuple(Variable(place("variable", each.name, each), _fill(each)) for each in state),
        memory_mode=vela.memory_mode,
        flash_bytes=len(stream) + len(weights),
        around_constants=(model[:start], model[start + len(weights) :]),
    )


def _fill(variable: Tensor) -> int:
    """The byte that TFLite Micro fills it with before the first run."""
    return variable.zero_points[0] & 0xFF if variable.type == "int8" else 0
