"""Takes a model to the device, whole or in segments, and gathers what a check compares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from hilt.passes.errors import ConfigError, InputError, Refusal, UnsupportedModel
from hilt.passes.frontends.inputs import conform_expected
from hilt.passes.program import WHOLE_GRAPH, Array, Port, Program
from hilt.targets.cache.results import caching
from hilt.targets.engine import Engine, Execution
from hilt.targets.errors import DeviceError
from hilt.targets.tosa_reference import ReferenceEngine

from .compare import judge_device
from .doubts import weakness
from .errors import Mismatch
from .evidence import Agreement, Evidence, Expected, measure
from .failure import Trial
from .finding import unwritten_outputs
from .history import History
from .job import Job, Request
from .references import Reference, reference_for
from .tolerance import Tolerance

Fallback = Literal["host"] | None
_T = TypeVar("_T")

_TRY_FALLBACK = (
    'Pass fallback="host" (--fallback host) to run these nodes on the host, '
    "or change or cut them off, or choose another target."
)
_CANNOT_SPLIT = 'fallback="host" cannot split a model that is deployed as it is; pass the float model.'


@dataclass(frozen=True)
class Subject:
    """A program that ran, and what it was made from."""

    job: Job
    trial: Trial
    reference: Reference | None
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Gathered:
    evidence: Evidence
    """The model's; or a segment's, if the device failed on that."""

    metrics: Mapping[str, float]
    subjects: Sequence[Subject]
    """One for each segment."""

    request: Request | None = None
    """The whole model's, if it was split."""

    host_nodes: tuple[Refusal, ...] = ()
    segment_steps: int = 0
    segment_doubts: Sequence[str] = ()

    @cached_property
    def agreement(self) -> Agreement:
        whole = measure(self.evidence)
        return replace(whole, max_steps=max(whole.max_steps, self.segment_steps))


class _SegmentFailed(Exception):
    pass


class Gatherer:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.history = History()
        self.last_device = ""

    def run(self, opened: Job | Request, fallback: Fallback) -> tuple[list[Array], tuple[Refusal, ...]]:
        """The outputs in the source's types, and the nodes that ran on the host."""
        return _whole_or_split(opened, fallback, self._run_whole, self._run_split)

    def gather(
        self, opened: Job | Request, fallback: Fallback, tolerance: Tolerance, expected: Any
    ) -> Gathered:
        return _whole_or_split(
            opened,
            fallback,
            lambda job: self._gather_whole(job, expected),
            lambda request: self._gather_split(request, tolerance, expected),
        )

    def _run_whole(self, job: Job) -> tuple[list[Array], tuple[Refusal, ...]]:
        return from_device(job.program.outputs, self._run_unchecked(job).outputs), ()

    def _run_split(self, request: Request) -> tuple[list[Array], tuple[Refusal, ...]]:
        from .fallback import SegmentRun, run_split

        def run_segment(job: Job) -> SegmentRun:
            execution = self._run_unchecked(job)
            return SegmentRun(job.program.outputs, execution.outputs, execution.outputs, execution.metrics)

        split = run_split(request, run_segment)
        return from_device(split.whole.ports, split.whole.device), split.host_nodes

    def _run_unchecked(self, job: Job) -> Execution:
        execution = self._execute(job.program, job.device_inputs())
        if finding := unwritten_outputs(self.engine.name, job.program.outputs, execution.unwritten):
            raise Mismatch(finding.message())
        return execution

    def _gather_whole(self, job: Job, expected: Any) -> Gathered:
        if not job.program.outputs:
            raise InputError(f"{job.source.name} has no outputs, so there is nothing to check")
        given = _given(job.program.outputs, expected, is_lowered=job.has_source_model)
        subject = self._try(job, self._reference(job, has_expected=given is not None))
        evidence = replace(subject.trial.evidence, source=job.run_source(), given=given)
        subject = replace(subject, trial=replace(subject.trial, evidence=evidence))
        return Gathered(evidence, subject.metrics, [subject])

    def _gather_split(self, request: Request, tolerance: Tolerance, expected: Any) -> Gathered:
        """Each segment meets its reference at once, so that a fault is not blamed on what comes after it."""
        from .fallback import SegmentRun, run_split

        subjects: list[Subject] = []

        def run_segment(job: Job) -> SegmentRun:
            subjects.append(self._try(job, self._reference(job), is_segment=True))
            seen = subjects[-1].trial.evidence
            if judge_device(seen, tolerance):
                raise _SegmentFailed
            reference = seen.reference.outputs if seen.reference else seen.device
            return SegmentRun(seen.ports, seen.device, reference, subjects[-1].metrics)

        try:
            split = run_split(request, run_segment)
        except _SegmentFailed:
            return Gathered(subjects[-1].trial.evidence, {}, subjects[-1:])
        segments = [subject.trial.evidence for subject in subjects]
        first = segments[0]
        evidence = replace(
            first,
            ports=split.whole.ports,
            device=split.whole.device,
            reference=first.reference and replace(first.reference, outputs=split.whole.reference),
            source=Expected(request.source.framework, request.source.run(request.inputs)),
            given=_given(split.whole.ports, expected),
            after_quantization=split.after_quantization,
            is_segment=False,
        )
        steps = max((measure(segment).max_steps for segment in segments if segment.reference), default=0)
        weak = all(weakness(*pair) for each in segments for pair in zip(each.ports, each.device, strict=True))
        doubt = f"all that {self.engine.name} computed is constant or saturated, so this check shows little"
        return Gathered(
            evidence, split.whole.metrics, subjects, request, split.host_nodes, steps, [doubt] if weak else []
        )

    def _try(self, job: Job, reference: Reference | None, *, is_segment: bool = False) -> Subject:
        """Run the device and the reference."""
        program, inputs, capabilities = job.program, job.device_inputs(), self.engine.capabilities
        execution = self._execute(program, inputs)
        expected = None
        if reference:
            outputs = self.history.expected(reference, program, inputs)
            expected = Expected(reference.name, outputs, reference.caveat)
        evidence = Evidence(
            engine=self.engine.name,
            ports=program.outputs,
            device=execution.outputs,
            reference=expected,
            source=None,
            allowed_steps=reference.allowed_steps if reference else 0,
            quantized=capabilities.profile == "int",
            precision=capabilities.precision,
            is_segment=is_segment,
        )
        trial = Trial(program, inputs, evidence.with_execution(execution), self.history.earlier(program))
        return Subject(job, trial, reference, execution.metrics)

    def _reference(self, job: Job, *, has_expected: bool = False) -> Reference | None:
        if not isinstance(self.engine, ReferenceEngine):
            if job.program.format == "vela" and has_expected:
                return None
            return reference_for(job.program, job.source.name)
        if job.program.format == "tosa" and not job.has_source_model and not has_expected:
            raise ConfigError(
                f"there is nothing to check {job.source.name} against on {self.engine.name}: the engine is "
                "the TOSA reference model itself, and a .tosa has no source model; give expected outputs, "
                "use `run`, check the model that it came from, or choose a device such as corstone-300"
            )
        return None

    def _execute(self, program: Program, inputs: Sequence[Array]) -> Execution:
        execution = execute(self.engine, program, inputs)
        self.last_device = execution.device
        self.history.add(program, inputs)
        return execution


def execute(engine: Engine, program: Program, inputs: Sequence[Array]) -> Execution:
    """A run whose outputs have the types and shapes that the program declares."""
    execution = engine.run(program, inputs)
    given = [f"{array.dtype}{list(array.shape)}" for array in execution.outputs]
    declared = [f"{port.device_dtype}{list(port.shape)}" for port in program.outputs]
    if given != declared:
        raise DeviceError(f"{engine.name} returned the outputs {given}, but the program has {declared}")
    return execution


def from_device(ports: Sequence[Port], stored: Sequence[Array]) -> list[Array]:
    return [port.from_device(array) for port, array in zip(ports, stored, strict=True)]


def _given(ports: Sequence[Port], expected: Any, *, is_lowered: bool = True) -> Expected | None:
    if expected is None:
        return None
    pairs = zip(ports, conform_expected(ports, expected), strict=True)
    return Expected("the expected outputs", [_as_stored(*pair, is_lowered) for pair in pairs])


def _as_stored(port: Port, expected: Array, is_lowered: bool) -> Array:
    """Integers in the device's type. So too real numbers that are just a quantized model's own steps."""
    if expected.dtype.kind != "f":
        return expected if port.dtype.kind == "f" else port.to_device(expected)
    if is_lowered or not (scaling := port.quantization) or np.isnan(expected).any():
        return expected
    stored = scaling.quantize(expected, port.device_dtype)
    is_on_grid = np.allclose(scaling.dequantize(stored), expected, rtol=0, atol=scaling.scale / 100)
    return stored if is_on_grid else expected


@caching()
def _whole_or_split(
    opened: Job | Request, fallback: Fallback, whole: Callable[[Job], _T], split: Callable[[Request], _T]
) -> _T:
    if isinstance(opened, Job):
        try:
            return whole(opened)
        except UnsupportedModel as error:
            if not fallback:
                raise
            raise UnsupportedModel(error.target, error.refusals, _CANNOT_SPLIT) from None
    try:
        return whole(opened.lowered())
    except UnsupportedModel as error:
        if error.target == "hilt":  # it cannot be imported, or has no reference, so a split is no help
            raise
        if error.refusals and all(each.op == WHOLE_GRAPH for each in error.refusals):  # nowhere to cut
            raise
        if not fallback:
            raise UnsupportedModel(error.target, error.refusals, _TRY_FALLBACK) from None
    return split(opened)
