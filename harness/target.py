"""A connected target: takes a model to the device, and gathers what a check compares."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from hilt.passes.errors import ConfigError, InputError
from hilt.passes.program import Array, Port, Program
from hilt.targets.engine import Engine, Execution
from hilt.targets.errors import DeviceError
from hilt.targets.registry import DEFAULT_TARGET, resolve
from hilt.targets.tosa_reference import ReferenceEngine

from .activity import Activity
from .compare import Evidence, Expected, compare, doubts, require_written
from .errors import Mismatch, WeakCheckWarning
from .history import History
from .job import Activations, Job, prepare
from .references import Reference, reference_for
from .tolerance import Tolerance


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


class Target:
    """What `connect` returns and the `hilt` fixture is."""

    def __init__(self, engine: Engine, record: Callable[[Activity], None] = lambda activity: None) -> None:
        self._engine = engine
        self._record = record
        self._history = History()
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
    ) -> list[Array]:
        """The device's outputs, in the source model's types and shapes. Compares nothing."""
        with self._recording_failure():
            job = prepare(model, inputs, calibration, self._engine.capabilities, activations=activations)
            execution = self._execute(job.program, job.device_inputs())
        self._record(Activity(self.engine, "ran"))
        return _from_device(job.program.outputs, execution.outputs)

    def check(
        self,
        model: Any,
        *inputs: Any,
        calibration: Iterable[Any] | None = None,
        tolerance: Tolerance | None = None,
        activations: Activations = "int8",
    ) -> Result:
        """Run the model, and raise a Mismatch unless it agrees with its host reference and its source."""
        with self._recording_failure():
            if not isinstance(tolerance, Tolerance | None):
                raise ConfigError(f"tolerance must be a hilt.harness.Tolerance, not {tolerance!r}")
            job = prepare(model, inputs, calibration, self._engine.capabilities, activations=activations)
            evidence, metrics = self._gather(job)
            tolerance = tolerance or Tolerance()
            agreement = compare(evidence, tolerance)
            for doubt in doubts(evidence, agreement, tolerance):
                warnings.warn(doubt, WeakCheckWarning, stacklevel=2)

        reference, source = evidence.reference, evidence.source
        compared_with = tuple(expected.name for expected in (reference, source) if expected)
        steps = agreement.max_steps if reference else None
        self._record(
            Activity(self.engine, "passed", compared_with, steps, agreement.sqnr_db if source else None)
        )
        return Result(
            outputs=_from_device(evidence.ports, evidence.device),
            reference=_from_device(evidence.ports, reference.outputs if reference else evidence.device),
            max_steps=agreement.max_steps,
            sqnr_db=agreement.sqnr_db,
            engine=self.engine,
            metrics=dict(metrics),
            compared_with=compared_with,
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

    def _gather(self, job: Job) -> tuple[Evidence, Mapping[str, float]]:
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
        evidence = Evidence(
            engine=self.engine,
            ports=program.outputs,
            device=execution.outputs,
            reference=expected,
            source=job.run_source(),
            allowed_steps=reference.allowed_steps if reference else 0,
            quantized=self._engine.capabilities.profile == "int",
        )
        return evidence, execution.metrics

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
        try:
            yield
        except Exception as error:
            self._record(Activity(self.engine, "mismatched" if isinstance(error, Mismatch) else "error"))
            raise


def connect(target: str = DEFAULT_TARGET, *, lab: str | os.PathLike[str] | None = None) -> Target:
    """Open PLATFORM[:ENGINE]. Use the result in a `with` block, or `close` it."""
    if lab is not None:
        raise ConfigError(f"this version of hilt cannot use a lab file ({lab}); leave out `lab`")
    return Target(resolve(target).open())


def _from_device(ports: Sequence[Port], stored: Sequence[Array]) -> list[Array]:
    return [port.from_device(array) for port, array in zip(ports, stored, strict=True)]
