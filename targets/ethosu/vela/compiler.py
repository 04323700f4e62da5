"""Turns a program into what the NPU's driver takes, by running Vela or reading what Vela wrote."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Port, Segment
from hilt.passes.base.worker import run_isolated

from ..compiled import Compiled, Slot, Variable
from ..footprint import SRAM, footprint_of
from ..npu import Npu
from ..payload import parse_payload
from .settings import VelaSettings, default_settings, vela_ini

if TYPE_CHECKING:
    from .tflite_file import Subgraph, Tensor


_COMPILING = Step("compile", ("ethos-u-vela", "tosa-tools", "flatbuffers"), (Compiled, Npu, Slot, Variable))

_FIXED_OPERANDS = 4
"""Of the `ethos-u` operator: payload, constants, arena and fast arena. The inputs follow."""

_SMALLER_ARENAS = 3
"""How many are tried at full speed, before Vela is asked for its smallest."""

_recent = Lru[Compiled](most_values=8, most_bytes=64 << 20)


def compile_segment(
    segment: Segment, npu: Npu, target: str, settings: VelaSettings | None = None
) -> Compiled:
    """Refuses what does not fit, in the name of `target`. The last few results are kept in memory too."""
    settings = settings or default_settings(npu)
    key = segment, npu, settings
    compiled = _recent.get(key) or cached(
        _COMPILING,
        lambda: (*key, vela_ini()),
        lambda: run_isolated(_compile, segment, npu, target, settings, tool="Vela"),
    )
    _recent.put(key, compiled, len(segment.data) + len(compiled.payload) + len(compiled.constants))
    return compiled


def _compile(segment: Segment, npu: Npu, target: str, settings: VelaSettings) -> Compiled:
    """Runs in the worker, which alone loads Vela."""
    from hilt.passes.frontends.tosa import file as tosa_file

    data, cure = segment.data, None
    if segment.format == "tosa":
        # Vela puts a variable with a first value in flash, and the reference model keeps none between runs.
        _refuse_state(target, tosa_file.TosaFile(data).written_variables())
        data = tosa_file.copy_passed_through(data)
    if segment.format == "vela":
        compiled = _read_compiled(segment, npu, target)
        cure = (
            f"Compile it with --memory-mode {settings.memory_mode} and an --arena-cache-size of at most "
            f"{settings.sram_bytes}, or set the `memory_mode` that it was compiled for in the lab file."
        )
    else:
        compiled = _fitted(partial(_run_vela, data, segment, npu, target, settings), settings)
    if segment.compiler.must_fit:
        footprint = footprint_of(compiled, settings.memory_mode)
        footprint.require_room(settings.sram_bytes, settings.ddr_bytes, target, cure)
    return compiled


def _fitted(compile_within: Callable[[int], Compiled], settings: VelaSettings) -> Compiled:
    """The fastest that fits the SRAM, or else the smallest.

    Outside the dedicated modes, Vela takes its limit as an aim that it may miss. It does not count the
    program, which Sram_Only puts in SRAM too, and which grows as the arena shrinks.
    """

    def excess(compiled: Compiled) -> int:
        return footprint_of(compiled, settings.memory_mode).used(SRAM) - settings.sram_bytes

    limit = settings.sram_bytes
    tried = [compile_within(limit)]
    while excess(tried[-1]) > 0 and limit:
        limit = max(0, min(limit, tried[-1].arena_size) - (excess(tried[-1]) << len(tried) - 1))
        is_stuck = len(tried) > 1 and tried[-1].arena_size >= tried[-2].arena_size
        if is_stuck or len(tried) > _SMALLER_ARENAS:
            limit = 0
        tried.append(compile_within(limit))
    return min(tried, key=excess)


def _read_compiled(segment: Segment, npu: Npu, target: str) -> Compiled:
    from . import refusals
    from .tflite_file import read_main_subgraph

    graph = read_main_subgraph(segment.data)
    if refused := refusals.left_on_cpu(graph, log=""):
        raise UnsupportedModel(target, refused)
    return _extract(graph, segment, npu, target, "the Vela that compiled this model")


def _run_vela(
    data: bytes, segment: Segment, npu: Npu, target: str, settings: VelaSettings, arena_limit: int
) -> Compiled:
    from . import core as vela
    from . import refusals
    from .tflite_file import read_main_subgraph

    try:
        output = vela.run_vela(data, segment.format, npu, settings, arena_limit)
    except vela.Rejected as rejection:
        refused = refusals.of_tosa(data, npu, settings) if segment.format == "tosa" else []
        whole = Refusal("graph", "the whole model", f"Vela {vela.VERSION}: {rejection}")
        raise UnsupportedModel(target, refused or [whole]) from None
    graph = read_main_subgraph(output.model)
    if refused := refusals.left_on_cpu(graph, output.log):
        raise UnsupportedModel(target, refused)
    compiled = _extract(graph, segment, npu, target, f"Vela {vela.VERSION}")
    return replace(compiled, estimated_cycles=output.cycles, sram_bytes=output.sram_bytes)


def _refuse_state(target: str, names: list[str]) -> None:
    if names:
        reason = "hilt keeps state only in TFLite's variable tensors; make it an input and an output"
        raise UnsupportedModel(target, [Refusal("variable", name, reason) for name in names])


def _extract(graph: "Subgraph", segment: Segment, npu: Npu, target: str, compiler: str) -> Compiled:
    """Vela's TFLite output keeps the source's inputs and outputs in order, even unused and repeated ones."""
    if len(graph.operators) != 1:
        reason = f"{compiler} made {len(graph.operators)} NPU programs of it, and hilt runs exactly one"
        raise UnsupportedModel(target, [Refusal("graph", "the whole model", reason)])
    operator = graph.operators[0]
    if len(operator.inputs) < _FIXED_OPERANDS:
        raise InputError("the model's ethos-u operator lacks its operands; compile the model again")
    payload, constants, arena, fast_arena = (graph.tensors[i] for i in operator.inputs[:_FIXED_OPERANDS])
    built_for = parse_payload(payload.data).npu or npu
    if built_for != npu:
        system = "corstone-320" if built_for.family == "u85" else "corstone-300"
        raise InputError(
            f"this model was compiled for the {built_for.name}, but {target} has an {npu.name}; use "
            f"--target={system}-{built_for.family}-{built_for.macs}, or the model from before Vela"
        )
    state = [graph.tensors[i] for i in operator.inputs[_FIXED_OPERANDS:] if i not in graph.inputs]
    _refuse_state(target, [each.name for each in state if segment.format == "tosa" or each.fill is None])

    def place(role: str, name: str, tensor: "Tensor") -> Slot:
        offset = -1 if tensor.offset is None else tensor.offset - (arena.offset or 0)
        if not 0 <= offset <= arena.size - tensor.size:
            raise ToolError(f"{compiler} placed {role} '{name}' outside the NPU's arena")
        return Slot(offset, tensor.size)

    def slot(role: str, port: Port, tensor: "Tensor") -> Slot:
        size = math.prod(port.shape) * port.device_dtype.itemsize
        if tensor.size != size:
            raise ToolError(f"{compiler} gave {role} '{port.name}' {tensor.size} bytes instead of {size}")
        return place(role, port.name, tensor)

    if (len(graph.inputs), len(graph.outputs)) != (len(segment.inputs), len(segment.outputs)):
        raise ToolError(
            f"{compiler} gave {len(graph.inputs)} inputs and {len(graph.outputs)} outputs "
            f"instead of {len(segment.inputs)} and {len(segment.outputs)}"
        )
    needed = {*operator.inputs, *graph.outputs}
    return Compiled(
        npu,
        payload.data,
        constants.data,
        arena.size,
        0 if fast_arena is arena else fast_arena.size,
        inputs=tuple(
            slot("input", port, tensor) if i in needed and tensor.offset is not None else None
            for port, i in zip(segment.inputs, graph.inputs, strict=True)
            for tensor in [graph.tensors[i]]
        ),
        outputs=tuple(
            slot("output", port, graph.tensors[i])
            for port, i in zip(segment.outputs, graph.outputs, strict=True)
        ),
        aliased_outputs=frozenset(n for n, i in enumerate(graph.outputs) if i in graph.inputs),
        variables=tuple(Variable(place("variable", each.name, each), each.fill or 0) for each in state),
        flash_bytes=len(payload.data) + len(constants.data),
    )
