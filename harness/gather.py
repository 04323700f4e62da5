"""Takes a model to the device, whole or in segments, and gathers what a check compares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from hilt.passes.base.cache.results import caching
from hilt.passes.base.errors import ConfigError, InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.program import WHOLE_GRAPH, Array, Port, Segment
from hilt.passes.frontends.files import first_line
from hilt.passes.frontends.inputs import conform_expected
from hilt.targets.engine import Engine, Execution
from hilt.targets.errors import DeviceError
from hilt.targets.formats.state import History
from hilt.targets.formats.tflite.reference import TFLITE_MICRO, Reference, reference_for
from hilt.targets.formats.tosa.reference import ReferenceEngine

from .compare import Verdict, judge, judge_device, judge_lowering
from .compare.comparison import Finding, unwritten_outputs
from .compare.lowered import with_canonical_graph, with_lowering, with_parts
from .compare.run import EXPECTED, NPU_MODEL, Agreement, Evidence, Expected, measure
from .compare.shipped import ask_litert, with_output_sizes
from .compare.weakness import weakness
from .errors import Mismatch
from .job import Job, Request
from .tolerance import Tolerance
from .triage.failure import Trial

if TYPE_CHECKING:
    from .fallback import SplitRun

Fallback = Literal["host"] | None
_T = TypeVar("_T")

_TRY_FALLBACK = (
    'Pass fallback="host" (--fallback host) to run these nodes on the host, '
    "or change or cut them off, or choose another target."
)
_NOWHERE_TO_CUT = (WHOLE_GRAPH, "memory")
_CANNOT_SPLIT = 'fallback="host" cannot split a model that is deployed as it is; pass the float model.'


@dataclass(frozen=True)
class Subject:
    """A program that ran, and what it was made from."""

    job: Job
    trial: Trial
    reference: Reference | None
    metrics: Mapping[str, float]
    doubts: Sequence[str] = ()

    def with_evidence(self, evidence: Evidence) -> "Subject":
        return replace(self, trial=replace(self.trial, evidence=evidence))


@dataclass(frozen=True)
class Gathered:
    evidence: Evidence
    """The model's; or a segment's, if the device failed on that."""

    finding: Finding | None
    metrics: Mapping[str, float]
    subjects: Sequence[Subject]
    """One for each segment."""

    request: Request | None = None
    """The whole model's, if it was split."""

    host_nodes: tuple[Refusal, ...] = ()
    segment_steps: int = 0
    doubts: Sequence[str] = ()
    """Those that the evidence does not show."""

    @property
    def calibrated_on_inputs(self) -> bool:
        request = self.request or self.subjects[0].job.request
        is_quantized = any(subject.job.graphs.quantized for subject in self.subjects)
        return bool(request and is_quantized and request.calibrates_on_inputs)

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
            lambda job: self._gather_whole(job, tolerance, expected),
            lambda request: self._gather_split(request, tolerance, expected),
        )

    def _run_whole(self, job: Job) -> tuple[list[Array], tuple[Refusal, ...]]:
        return from_device(job.segment.outputs, self._run_unchecked(job).outputs), ()

    def _run_split(self, request: Request) -> tuple[list[Array], tuple[Refusal, ...]]:
        from .fallback import SegmentRun, run_split

        def run_segment(job: Job) -> SegmentRun:
            execution = self._run_unchecked(job)
            return SegmentRun(job.segment.outputs, execution.outputs, execution.outputs, execution.metrics)

        split = run_split(request, run_segment)
        return from_device(split.whole.ports, split.whole.device), split.host_nodes

    def _run_unchecked(self, job: Job) -> Execution:
        job.require_exact_integers()
        execution = self._execute(job.segment, job.device_inputs())
        if finding := unwritten_outputs(self.engine.name, job.segment.outputs, execution.unwritten):
            raise Mismatch(finding.message())
        job.require_float32_range(execution.outputs)
        return execution

    def _gather_whole(self, job: Job, tolerance: Tolerance, expected: Any) -> Gathered:
        if not job.segment.outputs:
            raise InputError(f"{job.source.name} has no outputs, so there is nothing to check")
        given = _given(job.segment.outputs, expected, is_lowered=job.has_source_model)
        subject = self._try(job, self._reference(job, has_expected=given is not None))
        evidence = replace(subject.trial.evidence, source=job.run_source(), given=given)
        if job.request:
            evidence, finding = _settled(evidence, job, tolerance, judge)
        else:
            if subject.reference is TFLITE_MICRO:
                evidence, believed = ask_litert(
                    evidence, self.history, job.segment, subject.trial.inputs, tolerance
                )
                subject = replace(subject, reference=believed)
            finding = judge(evidence := with_output_sizes(evidence, job.segment), tolerance)
        return Gathered(
            evidence, finding, subject.metrics, [subject.with_evidence(evidence)], doubts=subject.doubts
        )

    def _gather_split(self, request: Request, tolerance: Tolerance, expected: Any) -> Gathered:
        """Each segment meets its reference at once, so that a fault is not blamed on what comes after it."""
        from .fallback import SegmentRun, run_split

        subjects: list[Subject] = []

        def run_segment(job: Job) -> SegmentRun:
            subject = self._try(job, self._reference(job), is_segment=True)
            seen = replace(subject.trial.evidence, source=job.run_source())
            seen, finding = _settled(seen, job, tolerance, _judge_segment)
            subjects.append(subject.with_evidence(seen))
            if finding:
                raise _SegmentFailed(finding)
            reference = seen.reference.outputs if seen.reference else seen.device
            return SegmentRun(seen.ports, seen.device, reference, subjects[-1].metrics)

        try:
            split = run_split(request, run_segment)
        except _SegmentFailed as failed:
            return Gathered(subjects[-1].trial.evidence, failed.args[0], {}, subjects[-1:])
        segments = [subject.trial.evidence for subject in subjects]
        first = segments[0]
        evidence = replace(
            first.for_ports(split.whole.ports),
            device=split.whole.device,
            reference=first.reference and replace(first.reference, outputs=split.whole.reference),
            source=Expected(request.source.framework, request.source.run(request.inputs)),
            given=_given(split.whole.ports, expected),
            after_quantization=split.after_quantization,
            is_segment=False,
        )
        evidence, finding = _settled_split(
            evidence, request, split, [subject.job for subject in subjects], tolerance
        )
        steps = max((measure(segment).max_steps for segment in segments if segment.reference), default=0)
        weak = all(weakness(*pair) for each in segments for pair in zip(each.ports, each.device, strict=True))
        doubt = f"all that {self.engine.name} computed is constant or saturated, so this check shows little"
        return Gathered(
            evidence,
            finding,
            split.whole.metrics,
            subjects,
            request,
            split.host_nodes,
            steps,
            [doubt] if weak else [],
        )

    def _try(self, job: Job, reference: Reference | None, *, is_segment: bool = False) -> Subject:
        """Run the device and the reference."""
        segment, inputs, capabilities = job.segment, job.device_inputs(), self.engine.capabilities
        job.require_exact_integers()
        execution = self._execute(segment, inputs)
        expected, silicon, doubts = None, None, []
        if reference:
            outputs = self.history.expected(reference, segment, inputs)
            expected = Expected(reference.name, outputs, reference.caveat)
        is_exact = reference is not None and not reference.allowed_steps
        if not (is_exact or self.engine.runs_npu_model) and (witness := self.engine.witness()):
            try:
                silicon = Expected(NPU_MODEL, self.history.modelled(witness, segment, inputs))
            except ToolError as error:
                doubts.append(
                    f"{self.engine.name} had no exact comparison, as {NPU_MODEL} failed: {first_line(error)}"
                )
        evidence = Evidence(
            engine=self.engine.name,
            ports=segment.outputs,
            device=execution.outputs,
            reference=expected,
            source=None,
            allowed_steps=reference.allowed_steps if reference else 0,
            quantized=capabilities.profile == "int",
            precision=capabilities.precision,
            is_segment=is_segment,
            silicon=silicon,
        )
        trial = Trial(segment, inputs, evidence.with_execution(execution), self.history.earlier(segment))
        return Subject(job, trial, reference, execution.metrics, doubts)

    def _reference(self, job: Job, *, has_expected: bool = False) -> Reference | None:
        if not isinstance(self.engine, ReferenceEngine):
            if job.segment.format == "vela" and has_expected:
                return None
            return reference_for(job.segment, job.source.name)
        if job.segment.format == "tosa" and not job.has_source_model and not has_expected:
            raise ConfigError(
                f"there is nothing to check {job.source.name} against on {self.engine.name}: the engine is "
                "the TOSA reference model itself, and a .tosa has no source model; give expected outputs, "
                "use `run`, check the model that it came from, or choose a device such as corstone-300"
            )
        return None

    def _execute(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        execution = execute(self.engine, segment, inputs)
        self.last_device = execution.device
        self.history.add(segment, inputs)
        return execution


def _judge_segment(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """Accuracy is a matter of the whole model."""
    return judge_device(evidence, tolerance) or judge_lowering(evidence)


def _settled(
    evidence: Evidence, job: Job, tolerance: Tolerance, verdict: Verdict
) -> tuple[Evidence, Finding | None]:
    """The verdict on a lowered model, with all the evidence that it took."""
    if not verdict(evidence := with_lowering(evidence, job), tolerance):
        return evidence, None
    from .compare.second_opinions import near_ties_of, second_look

    assert job.request is not None
    return second_look(
        evidence, job.request, job.graphs.parts, lambda: near_ties_of(job)(job.inputs), tolerance, verdict
    )


def _settled_split(
    evidence: Evidence, request: Request, split: "SplitRun", jobs: Sequence[Job], tolerance: Tolerance
) -> tuple[Evidence, Finding | None]:
    from hilt.passes.analysis.output_parts import parts_graph

    parts = parts_graph(split.canonical)
    evidence = with_canonical_graph(
        with_parts(evidence, parts, request.inputs), split.canonical, request.inputs
    )
    if not judge(evidence, tolerance):
        return evidence, None
    from .compare.second_opinions import near_ties_of_segments, second_look

    return second_look(
        evidence, request, parts, lambda: near_ties_of_segments(jobs, split.rerun), tolerance, judge
    )


def execute(engine: Engine, segment: Segment, inputs: Sequence[Array]) -> Execution:
    """A run whose outputs have the types and shapes that the program declares."""
    execution = engine.run(segment, inputs)
    given = [f"{array.dtype}{list(array.shape)}" for array in execution.outputs]
    declared = [f"{port.device_dtype}{list(port.shape)}" for port in segment.outputs]
    if given != declared:
        raise DeviceError(f"{engine.name} returned the outputs {given}, but the program has {declared}")
    return execution


def from_device(ports: Sequence[Port], stored: Sequence[Array]) -> list[Array]:
    return [port.from_device(array) for port, array in zip(ports, stored, strict=True)]


def _given(ports: Sequence[Port], expected: Any, *, is_lowered: bool = True) -> Expected | None:
    if expected is None:
        return None
    pairs = zip(ports, conform_expected(ports, expected), strict=True)
    return Expected(EXPECTED, [_as_stored(*pair, is_lowered) for pair in pairs])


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
        if error.refusals and all(each.op in _NOWHERE_TO_CUT for each in error.refusals):
            raise
        if not fallback:
            raise UnsupportedModel(error.target, error.refusals, _TRY_FALLBACK) from None
    return split(opened)
