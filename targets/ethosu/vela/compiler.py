"""Turns a program into what the NPU's driver takes, by running Vela or reading what Vela wrote."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import ConfigError, InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Port, Segment
from hilt.passes.base.worker import run_isolated

from ...formats import format_of
from ..compiled import Compiled, Slot, Variable
from ..footprint import SRAM, footprint_of
from ..npu import Npu
from ..payload import parse_payload
from .settings import VelaSettings, default_settings, vela_ini
from .workarounds import passed_through

if TYPE_CHECKING:
    from hilt.passes.frontends.tflite.model import Tensor

    from .core import Vela

_Result = TypeVar("_Result")

_COMPILING = Step("compile", ("ethos-u-vela", "tosa-tools", "flatbuffers"), (Compiled, Npu, Slot, Variable))

_FIXED_OPERANDS = 4
"""Of the `ethos-u` operator: payload, constants, arena and fast arena. The inputs follow."""

_SMALLER_ARENAS = 3
"""How many are tried at full speed, before Vela is asked for its smallest."""

_compiled = Lru[Compiled](most_values=256, most_bytes=64 << 20)


def compile_segment(
    segment: Segment, npu: Npu, target: str, settings: VelaSettings | None = None
) -> Compiled:
    """Refuses what does not fit, in the name of `target`. The last few results are kept in memory too.

    `settings` have the segment's options in them.
    """
    settings = settings or default_settings(npu).with_options(segment.compiler, npu)
    if segment.compiler.flags and format_of(segment).is_compiled:
        raise ConfigError(
            "this model is already compiled by Vela, so `compiler_flags` cannot change it; leave them out, "
            "or pass the model from before Vela"
        )
    key = segment, npu, settings
    compiled = _compiled.get(key) or cached(
        _COMPILING,
        lambda: (*key, vela_ini()),
        lambda: _with_vela(npu, settings, partial(_compile, segment, target, settings)),
    )
    _compiled.put(key, compiled, len(segment.data) + len(compiled.payload) + len(compiled.constants))
    return compiled


@lru_cache(maxsize=32)
def require_valid(npu: Npu, settings: VelaSettings) -> None:
    """Raise a ConfigError with Vela's complaint, if it has one about the settings."""
    _with_vela(npu, settings, bool)


def _with_vela(npu: Npu, settings: VelaSettings, work: Callable[[Vela], _Result]) -> _Result:
    """This process owns the folder, so that a crash of the worker leaves nothing behind."""
    try:
        with TemporaryDirectory(prefix="hilt-vela-") as folder:
            result: _Result = run_isolated(_in_worker, npu, settings, Path(folder), work, tool="Vela")
            return result
    except OSError as error:
        raise ToolError(
            f"Vela cannot keep its temporary files ({error}); make room, or set TMPDIR to another folder"
        ) from error


def _in_worker(npu: Npu, settings: VelaSettings, folder: Path, work: Callable[[Vela], _Result]) -> _Result:
    from .core import Vela  # which only the worker loads

    return work(Vela(npu, settings, folder))


def _compile(segment: Segment, target: str, settings: VelaSettings, vela: Vela) -> Compiled:
    form, cure = format_of(segment), None
    if form.is_compiled:
        compiled = _extract(segment.data, "", segment, vela, target, "the Vela that compiled this model")
        cure = (
            f"Compile it with --memory-mode {vela.mode_name} and an --arena-cache-size of at most "
            f"{settings.sram_limit}, raise `sram_bytes` if your chip has more, or set the `memory_mode` "
            "that it was compiled for in the lab file."
        )
    else:
        # Vela puts such a variable in flash if it has a first value.
        _refuse_state(target, form.unkept_variables(segment.data))
        compile_within = partial(_run_vela, passed_through.copied(segment), segment, vela, target)
        if settings.fixes_arena_size:
            compiled = compile_within(None)
            cure = (
                "Lower --arena-cache-size in `compiler_flags`, or leave it out so that hilt finds one that "
                "fits, or raise `sram_bytes` if your chip has more."
            )
        else:
            compiled = _fitted(compile_within, settings.sram_limit)
    if segment.compiler.must_fit:
        footprint_of(compiled).require_room(settings.sram_limit, settings.ddr_bytes, target, cure)
    return compiled


def _fitted(compile_within: Callable[[int], Compiled], sram_bytes: int) -> Compiled:
    """The fastest that fits the SRAM, or else the smallest, which a limit of 0 asks for.

    Outside the dedicated modes, Vela takes its limit as an aim that it may miss. It does not count the
    program, which Sram_Only puts in SRAM too, and which grows as the arena shrinks.
    """

    def excess(compiled: Compiled) -> int:
        return footprint_of(compiled).used(SRAM) - sram_bytes

    limit = sram_bytes
    tried = [compile_within(limit)]
    while excess(tried[-1]) > 0 and limit:
        limit = max(0, min(limit, tried[-1].arena_size) - (excess(tried[-1]) << len(tried) - 1))
        is_stuck = len(tried) > 1 and tried[-1].arena_size >= tried[-2].arena_size
        if is_stuck or len(tried) > _SMALLER_ARENAS:
            limit = 0
        tried.append(compile_within(limit))
    return min(tried, key=excess)


def _run_vela(data: bytes, segment: Segment, vela: Vela, target: str, arena_limit: int | None) -> Compiled:
    from . import refusals
    from .core import VERSION, Rejected

    try:
        output = vela.compile_for_size(data) if arena_limit == 0 else vela.compile(data, arena_limit)
    except Rejected as rejection:
        refused = refusals.of_pieces(format_of(segment).pieces(data), vela)
        whole = Refusal("graph", "the whole model", f"Vela {VERSION}: {rejection}")
        raise UnsupportedModel(target, refused or [whole]) from None
    compiled = _extract(output.model, output.log, segment, vela, target, f"Vela {VERSION}")
    return replace(compiled, estimated_cycles=output.cycles, sram_bytes=output.sram_bytes)


def _refuse_state(target: str, names: list[str]) -> None:
    if names:
        reason = "hilt keeps state only in TFLite's variable tensors; make it an input and an output"
        raise UnsupportedModel(target, [Refusal("variable", name, reason) for name in names])


def _extract(model: bytes, log: str, segment: Segment, vela: Vela, target: str, compiler: str) -> Compiled:
    """Vela's TFLite output keeps the source's inputs and outputs in order, even unused and repeated ones."""
    from hilt.passes.frontends.tflite.model import read_model

    from .refusals import left_on_cpu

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
    _refuse_state(target, [each.name for each in state if not (keeps_state and each.is_variable)])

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
    )


def _fill(variable: Tensor) -> int:
    """The byte that TFLite Micro fills it with before the first run."""
    return variable.zero_points[0] & 0xFF if variable.type == "int8" else 0
