"""Finds the right answers for a run, and from them its verdict."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hilt.passes.base.errors import ConfigError, InputError, ToolError
from hilt.passes.base.program import Array, Port, Program
from hilt.passes.frontends.files import first_line
from hilt.passes.frontends.inputs import conform_expected
from hilt.passes.frontends.source import GraphSource, InputSpec, ProgramSource, Source
from hilt.targets.engine import Engine
from hilt.targets.formats import format_of
from hilt.targets.formats.state import StateTracker

from ..tolerance import Tolerance
from .lowered import with_lowering
from .run import EXPECTED, NPU_MODEL, Answer, Run, as_stored
from .shipped import with_output_sizes, with_second_reference
from .verdict import OF_MODEL, OF_SEGMENT, Verdict


@dataclass(frozen=True)
class Recording(ProgramSource):
    """A run as a source: its segment is deployed as it is, and its answers are known."""

    run: Run

    @classmethod
    def of(cls, run: Run) -> "Recording":
        assert run.segment is not None
        count = max((port.position + 1 for port in run.segment.inputs), default=0)
        return cls("the recording", (InputSpec("", np.dtype(bool), None),) * count, run.segment, run)

    def placed(self, stored: Sequence[Array]) -> list[Array]:
        """An array for each port, as a list by the ports' positions."""
        by_position = {port.position: x for port, x in zip(self.segment.inputs, stored, strict=True)}
        return [by_position.get(position, np.empty(0)) for position in range(len(self.inputs))]


def require_an_answer(source: Source, program: Program, engine: Engine, given: Any) -> None:
    """Before the device runs: a check that could compare nothing is an error."""
    name = source.name
    if not program.output_names:
        raise InputError(f"{name} has no outputs, so there is nothing to check")
    if isinstance(source, GraphSource) or given is not None:
        return
    if engine.is_reference:
        raise ConfigError(
            f"there is nothing to check {name} against on {engine.name}: the engine is the TOSA reference "
            "model itself, and the file has no source model; give `source` or expected outputs, use `run`, "
            "check the model that it came from, or choose a device such as corstone-300"
        )
    parts = [each for each in program.segments if each.on_device]
    if not any(all(format_of(x).reference(x, name) for x in each) for each in ([source.segment], parts)):
        raise ConfigError(
            f"{name} is already compiled by Vela, so no host reference can run it and there is nothing to "
            "check against; give expected outputs, give the model that it was made from as `source` "
            "(--source), or use `run`"
        )


def judge_segment(
    run: Run, source: Source, engine: Engine, states: StateTracker, tolerance: Tolerance
) -> Verdict:
    """For a run that `engine` has just made, of the model or one of its segments."""
    if isinstance(source, Recording) and not run.is_segment:
        return Verdict(source.run.repeated_by(run), tolerance)
    segment = run.segment
    assert segment is not None
    reference = None if engine.is_reference else format_of(segment).reference(segment, source.name)
    if reference:
        with run.lowering.preparing_check_meanwhile(is_reference=True) if run.lowering else nullcontext():
            answer = Answer(reference.name, states.expected(reference, segment, run.inputs), reference.caveat)
        run = replace(run, reference=answer, allowed_steps=reference.allowed_steps)
    is_exact = reference is not None and not reference.allowed_steps
    if (
        not (is_exact or run.segments)
        and engine.must_equal_witness(segment)
        and (witness := engine.witness())
    ):
        try:
            run = replace(run, silicon=Answer(NPU_MODEL, states.modelled(witness, segment, run.inputs)))
        except ToolError as error:
            warning = f"{run.engine} had no exact comparison, as {NPU_MODEL} failed: {first_line(error)}"
            run = replace(run, warnings=[warning])
    if not reference and (steps := format_of(segment).steps_from_source):
        run = replace(run, allowed_steps=max(steps, run.allowed_steps))
    if run.lowering:
        return judge_lowered(run, tolerance)
    if reference and (second := format_of(segment).second_reference(reference)):
        run = with_second_reference(run, second, states, tolerance)
    return Verdict(with_output_sizes(run), tolerance)


def judge_lowered(run: Run, tolerance: Tolerance) -> Verdict:
    """For a segment that hilt has lowered, or the whole of a split model."""
    verdict = Verdict(with_lowering(run), tolerance, OF_SEGMENT if run.is_segment else OF_MODEL)
    if not verdict.failed:
        return verdict
    from .second_opinions import with_second_opinions

    return with_second_opinions(verdict)


def expected_answer(ports: Sequence[Port], expected: Any, source: Source) -> Answer | None:
    if expected is None:
        return None
    ports = ports[: len(ports) - len(source.state)] if isinstance(source, GraphSource) else ports
    pairs = zip(ports, conform_expected(ports, expected), strict=True)
    return Answer(EXPECTED, [as_stored(*pair, isinstance(source, GraphSource)) for pair in pairs])
