"""A connected target: `run`, `check`, and the verdict of each."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from hilt.passes.base.errors import ConfigError, Refusal
from hilt.passes.base.program import Array
from hilt.targets.engine import Engine
from hilt.targets.errors import lab_fault_behind
from hilt.targets.lab.discovery import find_lab
from hilt.targets.registry import DEFAULT_TARGET, TargetSpec, resolve

from .compare.comparison import Finding
from .compare.weakness import doubts
from .errors import Mismatch, WeakCheckWarning, failure_of, mismatch, naming_target
from .gather import Fallback, Gathered, Gatherer, from_device
from .job import Activations, Job, Request, open_model
from .records import Activity
from .tolerance import Tolerance
from .triage import DEFAULT_SECONDS
from .triage.failure import Failure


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

    calibrated_on_inputs: bool = False
    """Whether the checked inputs were among the calibration samples, so that other data may fare worse."""


class Target:
    """What `connect` returns and the `hilt` fixture is."""

    def __init__(
        self,
        engine: Engine,
        record: Callable[[Activity], None] = lambda activity: None,
        triage_seconds: float = DEFAULT_SECONDS,
        spec: TargetSpec | None = None,
    ) -> None:
        self._engine, self._spec = engine, spec
        self._gatherer = Gatherer(engine)
        self._record = record
        self._triage_seconds = triage_seconds
        self._closed = False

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
        signature: str | None = None,
    ) -> list[Array]:
        """The device's outputs, in the source model's types and shapes. Compares nothing."""
        with self._recording_failure():
            opened = self._open(model, inputs, calibration, activations, fallback, signature)
            outputs, host_nodes = self._gatherer.run(opened, fallback)
        self._record(Activity(self.engine, "ran", host_nodes=_labels(host_nodes), device=self._device))
        return outputs

    def check(
        self,
        model: Any,
        *inputs: Any,
        calibration: Iterable[Any] | None = None,
        tolerance: Tolerance | None = None,
        activations: Activations = "int8",
        fallback: Fallback = None,
        expected: Any = None,
        signature: str | None = None,
    ) -> Result:
        """Run the model, and raise a Mismatch unless it agrees with its host reference and its source."""
        with self._recording_failure():
            if not isinstance(tolerance, Tolerance | None):
                raise ConfigError(f"tolerance must be a hilt.harness.Tolerance, not {tolerance!r}")
            limits = tolerance or Tolerance()
            opened = self._open(model, inputs, calibration, activations, fallback, signature)
            gathered = self._gatherer.gather(opened, fallback, limits, expected)
            evidence, name = gathered.evidence, opened.source.name
            if finding := gathered.finding:
                self._record(self._activity(name, gathered, passed=False))
                raise self._explained(name, gathered, finding, limits)
            agreement = gathered.agreement
            for doubt in (*doubts(evidence, agreement, limits), *gathered.doubts):
                warnings.warn(doubt, WeakCheckWarning, stacklevel=2)

        self._record(self._activity(name, gathered, passed=True))
        reference = evidence.reference.outputs if evidence.reference else evidence.device
        return Result(
            outputs=from_device(evidence.ports, evidence.device),
            reference=from_device(evidence.ports, reference),
            max_steps=agreement.max_steps,
            sqnr_db=agreement.sqnr_db,
            engine=self.engine,
            metrics=dict(gathered.metrics),
            compared_with=evidence.compared_with,
            host_nodes=gathered.host_nodes,
            device=self._device,
            calibrated_on_inputs=gathered.calibrated_on_inputs,
        )

    def close(self) -> None:
        """Release the device."""
        if not self._closed:
            self._closed = True
            self._gatherer.history.clear()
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
        signature: str | None,
    ) -> Job | Request:
        if fallback not in (None, "host"):
            raise ConfigError(f'fallback must be "host" or None, not {fallback!r}')
        return open_model(model, inputs, calibration, self._engine.capabilities, activations, signature)

    @property
    def _device(self) -> str:
        return self._gatherer.last_device

    def _activity(self, model: str, gathered: Gathered, *, passed: bool) -> Activity:
        evidence = gathered.evidence
        agreement = gathered.agreement if evidence.compared_with else None
        has_steps = evidence.reference or not evidence.source
        return Activity(
            self.engine,
            "passed" if passed else "mismatched",
            evidence.compared_with,
            agreement.max_steps if agreement and has_steps else None,
            agreement.sqnr_db if agreement and evidence.source else None,
            _labels(gathered.host_nodes),
            self._device,
            model,
            dict(gathered.metrics),
            gathered.calibrated_on_inputs,
        )

    def _explained(self, model: str, gathered: Gathered, finding: Finding, tolerance: Tolerance) -> Mismatch:
        from .triage.diagnose import diagnose

        log = self._engine.take_log()
        diagnosis, whole, smallest = diagnose(
            self._engine, gathered, finding, tolerance, self._triage_seconds
        )
        failure = Failure(model, self._device, tolerance, diagnosis, whole, smallest, log, self._spec)
        return mismatch(finding.message(diagnosis.notes, diagnosis.blame), failure)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        if self._closed:
            raise ConfigError(f"{self.engine} is closed; use it inside its `with` block, or connect again")
        self._gatherer.last_device = ""
        try:
            with naming_target(self._engine.capabilities.target):
                yield
        except BaseException as error:
            is_error = isinstance(error, Exception) or lab_fault_behind(error)
            if is_error and not failure_of(error):  # which `check` has recorded, with its figures
                is_mismatch = isinstance(error, Mismatch)
                self._record(
                    Activity(self.engine, "mismatched" if is_mismatch else "error", device=self._device)
                )
            raise


def connect(target: str = DEFAULT_TARGET, *, lab: str | os.PathLike[str] | None = None) -> Target:
    """Open PLATFORM[:ENGINE] or a device of the lab file. Use it in a `with` block, or `close` it."""
    spec = resolve(target, find_lab(lab))
    return Target(spec.open(), spec=spec)


def _labels(nodes: Sequence[Refusal]) -> list[str]:
    return [f"{each.node} ({each.op})" for each in nodes]
