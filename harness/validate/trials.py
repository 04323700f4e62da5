"""Runs one test, and says what became of it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hilt.fixtures import zoo
from hilt.passes.base.errors import ToolError, UnsupportedModel
from hilt.passes.base.program import Array, Segment
from hilt.passes.frontends.tosa import open_tosa
from hilt.targets.engine import Engine
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.payload import StreamError

from ..errors import Mismatch, WeakCheckWarning, failure_of
from ..records import Activity
from ..target import Target
from ..triage.failure import Failure, Trial
from .causes import bad_stream_causes, cause_of_wrong_result
from .results import Status
from .suite import ConformanceTest


@dataclass(frozen=True)
class Verdict:
    status: Status
    detail: str = ""
    cause: str | None = None
    device: str = ""
    failure: Failure | None = None


class Bench:
    def __init__(self, engine: Engine, scratch: Path) -> None:
        self._engine, self._scratch = engine, scratch

    def try_model(self, name: str) -> Verdict:
        case = zoo.build(name)
        return self._check(
            lambda target: target.check(case.model, *case.inputs, calibration=case.calibration)
        )

    def try_test(self, test: ConformanceTest) -> Verdict:
        path = self._scratch / f"{test.name}.tosa"
        segment = open_tosa(path, test.graph).segment
        inputs = [x.astype(port.dtype) for x, port in zip(test.inputs, segment.inputs, strict=True)]
        try:
            self._engine.prepare(segment)
        except UnsupportedModel as error:
            return _not_accepted(error)
        except ToolError as error:
            return Verdict(Status.COMPILER_BROKE, str(error))
        except DeviceError as error:
            return Verdict(Status.DEVICE_FAULT, str(error))
        if known := self._bad_stream(test.name, segment, inputs):
            return known
        path.write_bytes(test.graph)
        try:
            verdict = self._check(lambda target: target.check(path, *inputs), triage=False)
        finally:
            path.unlink()
        trial = verdict.failure.whole if verdict.failure else None
        return self._explain(test.name, trial, verdict) if trial else verdict

    def _check(self, check: Callable[[Target], object], *, triage: bool = True) -> Verdict:
        activities: list[Activity] = []
        engine, record = self._engine, activities.append
        target = Target(engine, record) if triage else Target(engine, record, triage_seconds=0)
        engine.take_log()  # what it printed for earlier tests
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", WeakCheckWarning)  # many tests are of constants, by design
                check(target)
        except Mismatch as error:
            device = activities[-1].device
            return Verdict(Status.FAILED, str(error), device=device, failure=failure_of(error))
        except UnsupportedModel as error:
            return _not_accepted(error)
        except DeviceError as error:
            return Verdict(Status.DEVICE_FAULT, str(error))
        return Verdict(Status.PASSED, device=activities[-1].device)

    def _bad_stream(self, test: str, segment: Segment, inputs: Sequence[Array]) -> Verdict | None:
        """A stream that is known to be invalid stays off the device, where it would pass for a fault."""
        model = self._engine.witness() or self._engine
        if (causes := bad_stream_causes(test)) and model.runs_npu_model:
            try:
                model.run(segment, inputs)
            except StreamError as error:
                for name, cause in causes.items():
                    if cause.fault in str(error):
                        return Verdict(Status.EXPLAINED, f"not sent to the device: {error}", name)
        return None

    def _explain(self, test: str, trial: Trial, verdict: Verdict) -> Verdict:
        """A cause holds only where the stream itself gives these values, so none can hide faulty silicon."""
        actual, reference = trial.evidence.device, trial.evidence.reference
        assert reference is not None
        if witness := self._engine.witness():
            try:
                modelled = witness.run(trial.segment, trial.inputs).outputs
            except ToolError as error:
                return _noted(verdict, f"hilt's NPU model cannot run the stream: {error}")
            if not _are_equal(actual, modelled):
                what = "the expected" if _are_equal(modelled, reference.outputs) else "other wrong"
                return _noted(verdict, f"hilt's NPU model gives {what} values on the same stream")
            verdict = _noted(verdict, "hilt's NPU model gives the same values on the same stream")
        elif not self._engine.runs_npu_model:
            return verdict
        if cause := cause_of_wrong_result(test, actual[0], reference.outputs[0]):
            return Verdict(Status.EXPLAINED, _difference(verdict.detail), cause, verdict.device)
        return verdict


def _not_accepted(error: UnsupportedModel) -> Verdict:
    return Verdict(Status.NOT_ACCEPTED, "; ".join(dict.fromkeys(each.reason for each in error.refusals)))


def _noted(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, detail=f"{verdict.detail}\n  {note}")


def _difference(message: str) -> str:
    """Without the blame and advice, which the cause replaces."""
    return message.partition("\n  blame:")[0]


def _are_equal(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))
