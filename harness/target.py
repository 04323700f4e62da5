"""A connected target: takes a model to the device, and gathers what a check compares."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

from hilt.passes.errors import ConfigError, InputError, Refusal, UnsupportedModel
from hilt.passes.program import WHOLE_GRAPH, Array, Port, Program
from hilt.targets.engine import Engine, Execution
from hilt.targets.errors import DeviceError
from hilt.targets.registry import DEFAULT_TARGET, resolve
from hilt.targets.tosa_reference import ReferenceEngine

from .activity import Activity
from .compare import Evidence, Expected, compare, compare_segment, doubts, require_written, weakness
from .errors import Mismatch, WeakCheckWarning, naming_target
from .history import History
from .job import Activations, Job, Request, open_model
from .lab_file import find_lab
from .references import ONNX_RUNTIME, TOSA, Reference, reference_for
from .tolerance import Tolerance

Fallback = Literal["host"] | None
_T = TypeVar("_T")

_TRY_FALLBACK = (
    'Pass fallback="host" (--fallback host) to run these nodes on the host, '
    "or change or cut them off, or choose another target."
)
_CANNOT_SPLIT = 'fallback="host" cannot split a model that is deployed as it is; pass the float model.'


@dataclass(frozen=True)
class Result:
    """A check that passed."""

    outputs: list[Array] = field(repr=False)
    """The device's, in the source model's types and shapes."""

    reference: list[Array] = field(repr=False)
    """The deployed program's on its host reference, in the same form. On `tosa-*`, `outputs` again."""

    max_steps: int
    """The largest difference between a stored integer of the device and of the reference."""

    sqnr_db: float
    """The worst output's, against the source model; against the reference for a `.tflite` or `.tosa`."""

    engine: str
    metrics: Mapping[str, float]
    compared_with: tuple[str, ...]
    """What the device's outputs were really compared with."""

    host_nodes: tuple[Refusal, ...] = ()
    """With `fallback="host"`, the nodes that ran on the host: each one's `node`, `op` and `reason`."""

    device: str = ""
    """The lab device that ran. On `gpu:*` also its model and driver, with "software" or "CPU" where so."""


@dataclass(frozen=True)
class _Gathered:
    evidence: Evidence
    metrics: Mapping[str, float]
    host_nodes: tuple[Refusal, ...] = ()
    segment_steps: int = 0
    segment_doubts: Sequence[str] = ()


class Target:
    """What `connect` returns and the `hilt` fixture is."""

    def __init__(self, engine: Engine, record: Callable[[Activity], None] = lambda activity: None) -> None:
        self._engine = engine
        self._record = record
        self._history = History()
        self._closed = False
        self._last_device = ""

    @property
    def engine(self) -> str:
        """The name of what runs the models, such as "corstone-300:model"."""
        return self._engine.name

    def run(
        self,
        model: Any,
        *inputs: Any,
        calibration: Iterable[Any] | None = None,
        activations: Activations = "int8",
        fallback: Fallback = None,
    ) -> list[Array]:
        """The device's outputs, in the source model's types and shapes. Compares nothing."""
        with self._recording_failure():
            opened = self._open(model, inputs, calibration, activations, fallback)
            outputs, host_nodes = _whole_or_split(opened, fallback, self._run_whole, self._run_split)
        self._record(Activity(self.engine, "ran", host_nodes=_labels(host_nodes), device=self._last_device))
        return outputs

    def check(
        self,
        model: Any,
        *inputs: Any,
        calibration: Iterable[Any] | None = None,
        tolerance: Tolerance | None = None,
        activations: Activations = "int8",
        fallback: Fallback = None,
    ) -> Result:
        """Run the model, and raise a Mismatch unless it agrees with its host reference and its source."""
        with self._recording_failure():
            if not isinstance(tolerance, Tolerance | None):
                raise ConfigError(f"tolerance must be a hilt.harness.Tolerance, not {tolerance!r}")
            limits = tolerance or Tolerance()
            opened = self._open(model, inputs, calibration, activations, fallback)
            gathered = _whole_or_split(
                opened, fallback, self._gather, lambda request: self._gather_split(request, limits)
            )
            evidence = gathered.evidence
            agreement = compare(evidence, limits)
            agreement = replace(agreement, max_steps=max(agreement.max_steps, gathered.segment_steps))
            for doubt in (*doubts(evidence, agreement, limits), *gathered.segment_doubts):
                warnings.warn(doubt, WeakCheckWarning, stacklevel=2)

        reference, source = evidence.reference, evidence.source
        compared_with = tuple(expected.name for expected in (reference, source) if expected)
        steps = agreement.max_steps if reference else None
        self._record(
            Activity(
                self.engine,
                "passed",
                compared_with,
                steps,
                agreement.sqnr_db if source else None,
                _labels(gathered.host_nodes),
                device=self._last_device,
            )
        )
        return Result(
            outputs=_from_device(evidence.ports, evidence.device),
            reference=_from_device(evidence.ports, reference.outputs if reference else evidence.device),
            max_steps=agreement.max_steps,
            sqnr_db=agreement.sqnr_db,
            engine=self.engine,
            metrics=dict(gathered.metrics),
            compared_with=compared_with,
            host_nodes=gathered.host_nodes,
            device=self._last_device,
        )

    def close(self) -> None:
        """Release the device."""
        if not self._closed:
            self._closed = True
            self._history.clear()
            self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hilt target {self.engine}>"

    def _open(
        self,
        model: Any,
        inputs: Sequence[Any],
        calibration: Iterable[Any] | None,
        activations: Activations,
        fallback: Fallback,
    ) -> Job | Request:
        if fallback not in (None, "host"):
            raise ConfigError(f'fallback must be "host" or None, not {fallback!r}')
        return open_model(model, inputs, calibration, self._engine.capabilities, activations)

    def _run_whole(self, job: Job) -> tuple[list[Array], tuple[Refusal, ...]]:
        return _from_device(job.program.outputs, self._execute(job.program, job.device_inputs()).outputs), ()

    def _run_split(self, request: Request) -> tuple[list[Array], tuple[Refusal, ...]]:
        from .fallback import SegmentRun, run_split

        def run_segment(program: Program, inputs: Sequence[Array]) -> SegmentRun:
            execution = self._execute(program, inputs)
            return SegmentRun(program.outputs, execution.outputs, execution.outputs, execution.metrics)

        split = run_split(request, run_segment)
        return _from_device(split.whole.ports, split.whole.device), split.host_nodes

    def _gather_split(self, request: Request, tolerance: Tolerance) -> _Gathered:
        """Each segment meets its reference at once, so that a fault is not blamed on what comes after it."""
        from .fallback import SegmentRun, run_split

        has_reference, steps = not isinstance(self._engine, ReferenceEngine), [0]
        capabilities = self._engine.capabilities
        reference = ONNX_RUNTIME if capabilities.format == "onnx" else TOSA

        def run_segment(program: Program, inputs: Sequence[Array]) -> SegmentRun:
            execution = self._execute(program, inputs)
            expected = Expected(reference.name, reference.run(program, inputs)) if has_reference else None
            ports, device = program.outputs, execution.outputs
            segment = Evidence(self.engine, ports, device, expected, None, precision=capabilities.precision)
            steps.append(compare_segment(segment, tolerance))
            return SegmentRun(ports, device, expected.outputs if expected else device, execution.metrics)

        split = run_split(request, run_segment)
        evidence = Evidence(
            engine=self.engine,
            ports=split.whole.ports,
            device=split.whole.device,
            reference=Expected(reference.name, split.whole.reference) if has_reference else None,
            source=Expected(request.source.framework, request.source.run(request.inputs)),
            quantized=self._engine.capabilities.profile == "int",
            after_quantization=split.after_quantization,
            precision=capabilities.precision,
        )
        weak = all(
            weakness(*pair) for run in split.segments for pair in zip(run.ports, run.device, strict=True)
        )
        doubt = f"all that {self.engine} computed is constant or saturated, so this check shows little"
        return _Gathered(evidence, split.whole.metrics, split.host_nodes, max(steps), [doubt] if weak else [])

    def _gather(self, job: Job) -> _Gathered:
        """Run the device, the reference and the source."""
        program, inputs = job.program, job.device_inputs()
        if not program.outputs:
            raise InputError(f"{job.source.name} has no outputs, so there is nothing to check")
        reference = self._reference(job)
        execution = self._execute(program, inputs)
        expected = None
        if reference:
            outputs = self._history.expected(reference, program, inputs)
            expected = Expected(reference.name, outputs, reference.caveat)
            stale = [
                index for index in execution.unchanged if (execution.outputs[index] != outputs[index]).any()
            ]
            require_written(self.engine, program.outputs, {index: outputs[index].size for index in stale})
        evidence = Evidence(
            engine=self.engine,
            ports=program.outputs,
            device=execution.outputs,
            reference=expected,
            source=job.run_source(),
            allowed_steps=reference.allowed_steps if reference else 0,
            quantized=self._engine.capabilities.profile == "int",
            precision=self._engine.capabilities.precision,
        )
        return _Gathered(evidence, execution.metrics)

    def _reference(self, job: Job) -> Reference | None:
        if not isinstance(self._engine, ReferenceEngine):
            return reference_for(job.program, job.source.name)
        if job.program.format == "tosa" and not job.has_source_model:
            raise ConfigError(
                f"there is nothing to check {job.source.name} against on {self.engine}: the engine is the "
                "TOSA reference model itself, and a .tosa has no source model; use `run`, or check the model "
                "that it came from, or choose a device such as corstone-300"
            )
        return None

    def _execute(self, program: Program, inputs: Sequence[Array]) -> Execution:
        execution = self._engine.run(program, inputs)
        self._last_device = execution.device
        self._history.add(program, inputs)
        given = [f"{array.dtype}{list(array.shape)}" for array in execution.outputs]
        declared = [f"{port.device_dtype}{list(port.shape)}" for port in program.outputs]
        if given != declared:
            raise DeviceError(f"{self.engine} returned the outputs {given}, but the program has {declared}")
        require_written(self.engine, program.outputs, execution.unwritten)
        return execution

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        if self._closed:
            raise ConfigError(f"{self.engine} is closed; use it inside its `with` block, or connect again")
        self._last_device = ""
        try:
            with naming_target(self._engine.capabilities.target):
                yield
        except Exception as error:
            outcome: Literal["mismatched", "error"] = "mismatched" if isinstance(error, Mismatch) else "error"
            self._record(Activity(self.engine, outcome, device=self._last_device))
            raise


def connect(target: str = DEFAULT_TARGET, *, lab: str | os.PathLike[str] | None = None) -> Target:
    """Open PLATFORM[:ENGINE] or a device of the lab file. Use it in a `with` block, or `close` it."""
    return Target(resolve(target, find_lab(lab)).open())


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
    graph = opened.import_graph()  # what cannot be imported cannot be split either
    try:
        return whole(opened.job(graph))
    except UnsupportedModel as error:
        if error.target == "hilt":  # the source model has no reference
            raise
        if error.refusals and all(each.op == WHOLE_GRAPH for each in error.refusals):  # nowhere to cut
            raise
        if not fallback:
            raise UnsupportedModel(error.target, error.refusals, _TRY_FALLBACK) from None
    return split(opened)


def _labels(nodes: Sequence[Refusal]) -> list[str]:
    return [f"{each.node} ({each.op})" for each in nodes]


def _from_device(ports: Sequence[Port], stored: Sequence[Array]) -> list[Array]:
    return [port.from_device(array) for port, array in zip(ports, stored, strict=True)]
