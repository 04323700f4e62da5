"""Reads what the NPU's driver takes from a TFLite file that Vela wrote. Only the worker imports this file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import get_args

from hilt.passes.base.errors import InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.program import Port, Segment
from hilt.passes.frontends.executorch.ethosu import Stream
from hilt.passes.frontends.tflite.model import NPU_OPERANDS, NPU_OPERATOR, Subgraph, Tensor, read_model

from ...formats import format_of
from ..compiled import Compiled, MemoryMode, Slot, Variable
from ..npu import Npu
from ..payload import StreamError, parse_payload
from .core import Vela
from .refusals import left_on_cpu

_NOTHING_LEFT = "That leaves the device nothing to run. Change these operators, or choose another target."


def refuse_state(target: str, names: list[str]) -> None:
    if names:
        reason = "hilt keeps state only in TFLite's variable tensors; make it an input and an output"
        raise UnsupportedModel(target, [Refusal("variable", name, reason) for name in names])


def extract(model: bytes, log: str, segment: Segment, vela: Vela, target: str, compiler: str) -> Compiled:
    """Vela's TFLite output keeps the source's inputs and outputs in order, even unused and repeated ones."""
    graph, npu = read_model(Path("model_vela.tflite"), model).main, vela.npu
    form, on_cpu = format_of(segment), tuple(left_on_cpu(graph, log))
    on_npu = [each for each in graph.operators if each.op == NPU_OPERATOR]
    if on_cpu and not (on_npu and form.compiled_as):
        raise UnsupportedModel(target, on_cpu, _NOTHING_LEFT if form.compiled_as else None)
    if not on_npu or (len(on_npu) > 1 and not form.compiled_as):
        reason = f"{compiler} made {len(on_npu)} NPU programs of it, and hilt runs exactly one"
        raise UnsupportedModel(target, [Refusal("graph", "the whole model", reason)])
    operator = on_npu[0]
    if len(operator.inputs) < NPU_OPERANDS:
        raise InputError("the model's ethos-u operator lacks its operands; compile the model again")
    payload, constants, arena, fast_arena = (graph.tensors[i] for i in operator.inputs[:NPU_OPERANDS])
    stream, weights = (bytes(each.data or b"") for each in (payload, constants))
    _require_npu(stream, npu, target)
    start, is_in_parts = model.index(weights), len(graph.operators) > 1
    size = _planned_bytes(graph, arena) if is_in_parts or segment.entry else arena.nbytes
    whole = Compiled(
        npu,
        stream,
        weights,
        size,
        0 if fast_arena is arena else fast_arena.nbytes,
        (),
        (),
        memory_mode=vela.memory_mode,
        flash_bytes=sum(len(graph.tensors[each.inputs[0]].data or b"") for each in on_npu) + len(weights),
        around_constants=(model[:start], model[start + len(weights) :]),
    )
    if is_in_parts:
        return replace(whole, on_cpu=on_cpu, is_in_parts=True)
    if segment.entry:  # of a file whose parts share the constants
        whole = replace(whole, flash_bytes=None, around_constants=(b"", b""))
    state = [graph.tensors[i] for i in operator.inputs[NPU_OPERANDS:] if i not in graph.inputs]
    keeps_state = form.keeps_variables
    refuse_state(target, [each.name for each in state if not (keeps_state and each.is_variable)])

    def place(role: str, name: str, tensor: Tensor) -> Slot:
        offset = -1 if tensor.arena_offset is None else tensor.arena_offset - (arena.arena_offset or 0)
        if not 0 <= offset <= whole.arena_size - tensor.nbytes:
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
    return replace(
        whole,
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
    )


def from_stream(stream: Stream, segment: Segment, vela: Vela, target: str) -> Compiled:
    """It is placed as its file says, unless the user's flags say otherwise."""
    _require_npu(stream.payload, vela.npu, target)
    inputs, outputs = (
        tuple(Slot(place.offset, place.nbytes) for place in each) for each in (stream.inputs, stream.outputs)
    )
    sizes = [
        math.prod(port.shape) * port.device_dtype.itemsize for port in (*segment.inputs, *segment.outputs)
    ]
    if sizes != [slot.size for slot in (*inputs, *outputs)]:
        raise InputError("the delegate's ports are not those of its stream; write the bundle again")
    own = [mode for mode in get_args(MemoryMode) if mode == stream.memory_mode and not segment.compiler.flags]
    return Compiled(
        vela.npu,
        stream.payload,
        stream.constants,
        stream.arena_size,
        stream.fast_arena_size,
        inputs,
        outputs,
        # The file does not say whether an output that lies on an input is that input.
        frozenset(index for index, slot in enumerate(outputs) if slot in inputs),
        memory_mode=next(iter(own), vela.memory_mode),
        flash_bytes=len(stream.payload) + len(stream.constants),
    )


def _require_npu(payload: bytes, npu: Npu, target: str) -> None:
    try:
        built_for = parse_payload(payload).npu or npu
    except StreamError as error:
        raise InputError(f"{error}; if the file is damaged, copy it again") from None
    if built_for != npu:
        system = "corstone-320" if built_for.family == "u85" else "corstone-300"
        raise InputError(
            f"this model was compiled for the {built_for.name}, but {target} has an {npu.name}; use "
            f"--target={system}-{built_for.family}-{built_for.macs}, or the model from before Vela"
        )


def _planned_bytes(graph: Subgraph, arena: Tensor) -> int:
    """The CPU's tensors may lie beyond the NPU's."""
    fixed = {n for each in graph.operators if each.op == NPU_OPERATOR for n in each.inputs[:NPU_OPERANDS]}
    placed = (x for n, x in enumerate(graph.tensors) if x.arena_offset is not None and n not in fixed)
    ends = ((x.arena_offset or 0) + x.nbytes - (arena.arena_offset or 0) for x in placed)
    return max([arena.nbytes, *ends])


def _fill(variable: Tensor) -> int:
    """The byte that TFLite Micro fills it with before the first run."""
    return variable.zero_points[0] & 0xFF if variable.type == "int8" else 0
