"""Runs one test, and says what became of it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hilt.fixtures import zoo
from hilt.passes.base.errors import ToolError, UnsupportedModel
from hilt.passes.base.program import Array, Segment
from hilt.passes.frontends.tosa.open import open_tosa
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.payload import StreamError

from ..deployment import Deployment
from ..errors import Mismatch, failure_of
from ..result import Result
from ..target import Target
from ..triage import DEFAULT_SECONDS
from ..triage.failure import Failure
from .causes import bad_stream_causes, cause_of_wrong_result
from .results import Status
from .suite import ConformanceTest


@dataclass(frozen=True)
class Attempt:
    status: Status
    detail: str = ""
    cause: str | None = None
    device: str = ""
    failure: Failure | None = None
    outputs: Sequence[Array] = ()
    """The device's, of a conformance test."""

    on_model: Status | None = None


class Bench:
    """Its user hides `WeakCheckWarning`: many tests are of constants, by design."""

    def __init__(self, target: Target, model: "Bench | None" = None) -> None:
        """`model` is on hilt's Ethos-U model, with the same settings. Each test runs there first."""
        self._target, self._engine, self._model = target, target.session.engine, model

    def try_model(self, name: str, triage_seconds: float = DEFAULT_SECONDS) -> Attempt:
        case, modelled = zoo.build(name), self._on_model(lambda bench: bench.try_model(name, 0))
        attempt = self._attempt(
            lambda: self._target.check(case.model, *case.inputs, calibration=case.calibration), triage_seconds
        )
        return replace(attempt, on_model=modelled.status if modelled else None)

    def reaches_device(self, test: ConformanceTest) -> bool:
        """Touches no device."""
        with suppress(Exception):  # which the test itself will report
            return not isinstance(self._deployed(test), Attempt)
        return False

    def try_test(self, test: ConformanceTest) -> Attempt:
        if isinstance(deployed := self._deployed(test), Attempt):  # as it would be for the model
            is_alike = self._model and deployed.status != Status.DEVICE_FAULT
            return replace(deployed, on_model=deployed.status if is_alike else None)
        (deployment, inputs), modelled = deployed, self._on_model(lambda bench: bench.try_test(test))
        with self._engine.expecting(modelled.outputs if modelled else ()):
            attempt = self._attempt(lambda: deployment.check(*inputs), triage_seconds=0)
        if failure := attempt.failure:
            attempt = replace(
                self._explain(test.name, failure, attempt), outputs=failure.comparison.run.outputs
            )
        return replace(attempt, on_model=modelled.status if modelled else None)

    def _deployed(self, test: ConformanceTest) -> tuple[Deployment, list[Array]] | Attempt:
        source = open_tosa(Path(f"{test.name}.tosa"), test.graph)
        inputs = [x.astype(port.dtype) for x, port in zip(test.inputs, source.segment.inputs, strict=True)]
        try:
            deployment = self._target.deploy(source, *inputs)
        except UnsupportedModel as error:
            return _not_accepted(error)
        except ToolError as error:
            return Attempt(Status.COMPILER_BROKE, str(error))
        except DeviceError as error:
            return Attempt(Status.DEVICE_FAULT, str(error))
        return self._bad_stream(test.name, deployment.program.segments[0], inputs) or (deployment, inputs)

    def _on_model(self, attempt: Callable[["Bench"], Attempt]) -> Attempt | None:
        try:
            return attempt(self._model) if self._model else None
        except Exception:  # the device's own result matters more
            return Attempt(Status.ERROR)

    def _attempt(self, check: Callable[[], Result], triage_seconds: float) -> Attempt:
        self._target.triage_seconds = triage_seconds
        self._engine.take_log()  # what it printed for earlier tests
        try:
            result = check()
            return Attempt(Status.PASSED, device=result.device, outputs=result.outputs)
        except Mismatch as error:
            return Attempt(
                Status.FAILED, str(error), None, self._target.session.last_device, failure_of(error)
            )
        except UnsupportedModel as error:
            return _not_accepted(error)
        except DeviceError as error:
            return Attempt(Status.DEVICE_FAULT, str(error))

    def _bad_stream(self, test: str, segment: Segment, inputs: Sequence[Array]) -> Attempt | None:
        """A stream that is known to be invalid stays off the device, where it would pass for a fault."""
        model = self._engine.witness() or self._engine
        if (causes := bad_stream_causes(test)) and model.runs_npu_model:
            try:
                model.run(segment, inputs)
            except StreamError as error:
                for name, cause in causes.items():
                    if cause.fault in str(error):
                        return Attempt(Status.EXPLAINED, f"not sent to the device: {error}", name)
        return None

    def _explain(self, test: str, failure: Failure, attempt: Attempt) -> Attempt:
        """A cause holds only where the stream itself gives these values, so none can hide faulty silicon."""
        run = failure.comparison.run
        actual, reference = run.outputs, run.reference
        assert reference is not None
        assert run.segment is not None
        if witness := self._engine.witness():
            try:
                modelled = witness.run(run.segment, run.inputs).outputs
            except ToolError as error:
                return _noted(attempt, f"hilt's NPU model cannot run the stream: {error}")
            if not _are_equal(actual, modelled):
                what = "the expected" if _are_equal(modelled, reference.outputs) else "other wrong"
                return _noted(attempt, f"hilt's NPU model gives {what} values on the same stream")
            attempt = _noted(attempt, "hilt's NPU model gives the same values on the same stream")
        elif not self._engine.runs_npu_model:
            return attempt
        if cause := cause_of_wrong_result(test, actual[0], reference.outputs[0]):
            return Attempt(Status.EXPLAINED, "\n".join(failure.comparison.lines()), cause, attempt.device)
        return attempt


def _not_accepted(error: UnsupportedModel) -> Attempt:
    return Attempt(Status.NOT_ACCEPTED, "; ".join(dict.fromkeys(each.reason for each in error.refusals)))


def _noted(attempt: Attempt, note: str) -> Attempt:
    return replace(attempt, detail=f"{attempt.detail}\n  {note}")


def _are_equal(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))
