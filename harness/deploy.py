"""From a user's model to a deployment: opened, lowered if it needs that, and compiled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hilt.passes.base.cache.results import caching
from hilt.passes.base.errors import ConfigError, UnsupportedModel
from hilt.passes.base.program import WHOLE_GRAPH, Array, CompilerOptions, Program, Segment
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source
from hilt.passes.lowering import Lowering
from hilt.targets.files import program_for
from hilt.targets.formats import format_of

from .deployment import Deployment
from .lineage import Lineage
from .options import Options, for_passes, with_defaults
from .provenance import is_wanted
from .run_state import RunState
from .session import Session

if TYPE_CHECKING:
    from hilt.passes.pipeline import Hold

_TRY_FALLBACK = (
    'Pass fallback="host" (--fallback host) to run these nodes on the host, '
    "or change or cut them off, or choose another target."
)
_NOWHERE_TO_CUT = (WHOLE_GRAPH, "memory")
_CANNOT_SPLIT = 'fallback="host" cannot split a .tosa; pass the float model.'


def deploy(
    session: Session, model: Any, inputs: Sequence[Any], options: Options, *, is_kept: bool = False
) -> Deployment:
    """`model` is anything that `load` takes, or a source. One that `is_kept` must not change afterwards."""
    with session.recording_errors(), caching():
        engine, options = session.engine, with_defaults(options)
        compiler = engine.compiler_options(options["sram_bytes"], options["compiler_flags"])
        provenance = session.provenance if is_wanted() else None
        if provenance:
            provenance.note_options(options, compiler)
        is_open = isinstance(model, GraphSource | ProgramSource)
        source = model if is_open else load(model, options["signature"], options["outputs"])
        if isinstance(source, ProgramSource):
            if provenance:
                provenance.note_file(source.segment.data)
            return _as_it_is(session, source, inputs, options, compiler, is_kept)
        kwargs, for_lowering = options["kwargs"] or {}, for_passes(options)
        source = (source.snapshot() if is_kept else source).taking(inputs, kwargs)
        arrays = conform_inputs(source, inputs, kwargs)
        lineage = _lineage(source, arrays, options, is_kept)
        hold = _holding_passes(session, source.name) if options["passes"] else None
        lowering = Lowering.of(
            source, arrays, options["calibration"], engine.capabilities, for_lowering, hold
        )
        if provenance:
            provenance.note_calibration(lowering.samples)
            lowering = replace(lowering, on_import=provenance.note_graph)
        run_state = RunState(session, source, lowering.inputs[len(arrays) :], lineage)
        return deploy_lowering(
            session, lowering, compiler, may_split=bool(options["fallback"]), run_state=run_state
        )


def _lineage(model: Source, example: Sequence[Array], options: Options, is_kept: bool) -> Lineage | None:
    return None if options["source"] is None else Lineage(model, example, options, is_kept=is_kept)


def _holding_passes(session: Session, model: str) -> "Hold":
    from .rewrites import hold_pass  # which a check without passes of the user's need not load

    return partial(hold_pass, session, model)


def _as_it_is(
    session: Session,
    source: ProgramSource,
    inputs: Sequence[Any],
    options: Options,
    compiler: CompilerOptions | None,
    is_kept: bool,
) -> Deployment:
    capabilities = session.engine.capabilities
    if options["activations"] != "int8" and capabilities.profile == "int":
        raise ConfigError(
            f"{source.name} is deployed as it is, so hilt cannot give it int16 "
            "activations; leave out `activations`, or pass the float model"
        )
    if options["passes"]:
        raise ConfigError(
            f"{source.name} is deployed as it is, so no pass runs on it; "
            "leave out `passes`, or pass the float model"
        )
    format_of(source.segment).require_fit(source.segment, capabilities, source.name)
    inputs = inputs or next((case.inputs for case in source.cases), ())
    example = conform_inputs(source, inputs, options["kwargs"])
    source = replace(source, segment=replace(source.segment, compiler=compiler or source.segment.compiler))
    try:
        program = program_for(
            source.segment, len(source.inputs), session.engine, may_fall_back=bool(options["fallback"])
        )
        for segment in (each for each in program.segments if each.on_device):
            format_of(segment).require_fit(segment, capabilities, source.name)
            session.engine.prepare(segment)
    except UnsupportedModel as error:
        if (
            options["fallback"]
            and not (form := format_of(source.segment)).is_compiled
            and not form.compiled_as
        ):
            raise UnsupportedModel(error.target, error.refusals, _CANNOT_SPLIT) from None
        raise
    run_state = RunState(session, source, program.first_state, _lineage(source, example, options, is_kept))
    return Deployment(session, source, program, example=example, run_state=run_state)


def deploy_lowering(
    session: Session,
    lowering: Lowering,
    compiler: CompilerOptions | None,
    *,
    may_split: bool,
    run_state: RunState | None = None,
) -> Deployment:
    prepare = partial(_prepared, session, compiler)
    try:
        segment, whole = lowering.run()
        with whole.opening_graphs_meanwhile():
            segment = prepare(segment)
        return Deployment(
            session, whole.source, Program.whole(segment, len(whole.inputs)), whole, run_state=run_state
        )
    except UnsupportedModel as error:
        # What cannot be imported, or has no reference, is refused in hilt's own name. No split helps that.
        if error.target == "hilt" or (
            error.refusals and all(each.op in _NOWHERE_TO_CUT for each in error.refusals)
        ):
            raise
        if not may_split:
            raise UnsupportedModel(error.target, error.refusals, _TRY_FALLBACK) from None
    from .splitting import split_to_fit

    split = split_to_fit(lowering, prepare)
    return Deployment(session, lowering.source, split.program, split.whole, split, run_state=run_state)


def _prepared(session: Session, compiler: CompilerOptions | None, segment: Segment) -> Segment:
    session.engine.prepare(segment := replace(segment, compiler=compiler or segment.compiler))
    return segment
