"""Turns a program into what the NPU's driver takes, by running Vela or reading what Vela wrote."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import ConfigError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Segment
from hilt.passes.base.worker import run_isolated

from ...engine import Cost
from ...formats import format_of
from ..compiled import Compiled, Slot, Variable
from ..footprint import SRAM, footprint_of
from ..npu import Npu
from .flags import only_choose_memory_mode
from .settings import VelaSettings, default_settings, vela_ini
from .workarounds import passed_through

if TYPE_CHECKING:
    from .core import Vela

_Result = TypeVar("_Result")

_TOOLS = ("ethos-u-vela", "tosa-tools", "flatbuffers")
_COMPILING = Step("compile", _TOOLS, (Compiled, Npu, Refusal, Slot, Variable))
_PROFILING = Step("profile", _TOOLS, (Cost,))

_SMALLER_ARENAS = 3
"""How many are tried at full speed, before Vela is asked for its smallest."""

_PEAK_LAYERS_SHOWN = 3

_compiled = Lru[Compiled](most_values=512, most_bytes=64 << 20)


def compile_segment(
    segment: Segment, npu: Npu, target: str, settings: VelaSettings | None = None
) -> Compiled:
    """Refuses what does not fit, in the name of `target`. The last few results are kept in memory too.

    `settings` have the segment's options in them.
    """
    settings = settings or default_settings(npu).with_options(segment.compiler, npu)
    if format_of(segment).is_compiled and not only_choose_memory_mode(segment.compiler.flags):
        raise ConfigError(
            "this model is already compiled by Vela, so `compiler_flags` cannot change it; leave out all "
            "but --memory-mode, which says where it is placed, or pass the model from before Vela"
        )
    compiled = _compiled_once(segment, npu, target, settings)
    if segment.compiler.must_fit:
        if (footprint := footprint_of(compiled)).used(SRAM) > settings.sram_limit:
            raise _short_of_sram(segment, compiled, target, settings)
        footprint.require_room(settings.sram_limit, settings.ddr_bytes, target)
    return compiled


def layer_costs(
    segment: Segment, compiled: Compiled, settings: VelaSettings
) -> dict[tuple[str, str], Cost] | None:
    """Vela's figures for `compiled`, by each layer's name and op. A file that came compiled has none."""
    form, npu = format_of(segment), compiled.npu
    if form.is_compiled:
        return None
    rows = cached(
        _PROFILING,
        lambda: (segment, compiled, settings, vela_ini()),
        lambda: _with_vela(npu, settings, partial(_profile, segment, compiled)),
    )
    origins = dict(enumerate(form.origins(segment)))
    known = [layer for number, _ in rows if (layer := origins.get(number))]
    costs: dict[tuple[str, str], Cost] = {}
    place = 0
    for number, cost in rows if known else ():
        # What Vela adds by itself, as to normalise the U85's booleans, counts towards the layer after it.
        layer = known[min(place, len(known) - 1)]
        place += bool(origins.get(number))
        costs[layer] = costs.get(layer, Cost()) + cost
    return costs


def _compiled_once(segment: Segment, npu: Npu, target: str, settings: VelaSettings) -> Compiled:
    key = segment, npu, settings
    compiled = _compiled.get(key) or cached(
        _COMPILING,
        lambda: (*key, vela_ini()),
        lambda: _with_vela(npu, settings, partial(_compile, segment, target, settings)),
    )
    parts = [segment.data, compiled.payload, compiled.constants, *compiled.around_constants]
    if segment.entry:  # which has all else in common with the file's other parts
        parts, shared = [compiled.payload], _first_copy(compiled.constants)
        compiled = compiled if shared is compiled.constants else replace(compiled, constants=shared)
    _compiled.put(key, compiled, sum(map(len, parts)))
    return compiled


@lru_cache(maxsize=2)
def _first_copy(data: bytes) -> bytes:
    return data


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
    from .extract import extract, from_stream, refuse_state

    form = format_of(segment)
    if form.is_compiled:
        if stream := form.stream(segment):
            compiled = from_stream(stream, segment, vela, target)
        else:
            data = form.narrowed(segment)
            compiled = extract(data, "", segment, vela, target, "the Vela that compiled this model")
        cure = (
            f"Compile it with --memory-mode {vela.mode_name} and an --arena-cache-size of at most "
            f"{settings.sram_limit}, raise `sram_bytes` if your chip has more, or set the `memory_mode` "
            "that it was compiled for in the lab file, or as --memory-mode in `compiler_flags`."
        )
        if segment.compiler.must_fit:
            footprint_of(compiled).require_room(settings.sram_limit, settings.ddr_bytes, target, cure)
        return compiled
    # Vela puts such a variable in flash if it has a first value.
    refuse_state(target, form.unkept_variables(segment.data))
    compile_within = partial(_run_vela, passed_through.copied(segment), segment, vela, target)
    return compile_within(None) if settings.fixes_arena_size else _fitted(compile_within, settings.sram_limit)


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
    from .extract import extract

    form, refused = format_of(segment), list[Refusal]()
    while True:
        try:
            output = vela.compile_for_size(data) if arena_limit == 0 else vela.compile(data, arena_limit)
            break
        except Rejected as rejection:
            is_first, refused = not refused, refused or refusals.of_pieces(form.pieces(data), vela)
            if not (is_first and refused and form.compiled_as):
                raise UnsupportedModel(
                    target, refused or [refusals.in_company(form, data, vela, rejection)]
                ) from None
            vela = vela.ignoring({each.op for each in refused})
    compiled = extract(output.model, output.log, segment, vela, target, f"Vela {VERSION}")
    reasons = {(each.op, each.node): each for each in refused}
    compiled = replace(compiled, on_cpu=tuple(reasons.get((x.op, x.node), x) for x in compiled.on_cpu))
    return replace(compiled, estimated_cycles=output.cycles, sram_bytes=output.sram_bytes, flags=output.flags)


def _profile(segment: Segment, compiled: Compiled, vela: Vela) -> list[tuple[int, Cost]]:
    output, rows = vela.profile(passed_through.copied(segment), compiled.flags)
    if compiled.payload not in output.model:
        raise ToolError("Vela made another command stream when it was asked for its figures by layer")
    return rows


def _short_of_sram(
    segment: Segment, compiled: Compiled, target: str, settings: VelaSettings
) -> UnsupportedModel:
    if not settings.fixes_arena_size:
        compiled = _smallest(
            lambda size: _compiled_once(segment, compiled.npu, target, replace(settings, sram_bytes=size)),
            compiled,
        )
    footprint = footprint_of(compiled)
    costs = layer_costs(segment, compiled, settings) or {}
    peak = max((cost.sram_bytes for cost in costs.values()), default=0)
    layers = [f"{name} ({op})" for (name, op), cost in costs.items() if cost.sram_bytes == peak]
    more = f" and {len(layers) - _PEAK_LAYERS_SHOWN} more" * (len(layers) > _PEAK_LAYERS_SHOWN)
    note = f"; the peak is at {', '.join(layers[:_PEAK_LAYERS_SHOWN])}{more}" * bool(layers)
    cure = (
        "Lower --arena-cache-size in `compiler_flags`, or leave it out so that hilt finds one that fits"
        if settings.fixes_arena_size
        else "Use a smaller model or input, or choose another mode with `memory_mode` in the lab file or "
        "--memory-mode in `compiler_flags`"
    )
    return UnsupportedModel(
        target,
        [footprint.refusal(SRAM, settings.sram_limit, note)],
        f"{cure}. If your chip has more, raise `sram_bytes`: it fits with sram_bytes={footprint.used(SRAM)}.",
    )


def _smallest(deploy_within: Callable[[int], Compiled], found: Compiled) -> Compiled:
    """One whose SRAM has been tried as a limit. Vela's schedule depends on its limit, so that may fail."""

    def used(compiled: Compiled) -> int:
        return footprint_of(compiled).used(SRAM)

    while used(again := deploy_within(used(found))) > used(found):
        found = again
    # Stripes make the stream longer, so with that in SRAM too, Vela's smallest arena need not be the best.
    for _ in range(_SMALLER_ARENAS if found.memory_mode == "Sram_Only" else 0):
        less = deploy_within(used(found) - 1)
        if used(less) >= used(found) or used(deploy_within(used(less))) > used(less):
            break
        found = less
    return found
