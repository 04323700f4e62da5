"""Runs one test, and says what became of it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hilt.fixtures import zoo
from hilt.passes.errors import ConfigError, HiltError, UnsupportedModel
from hilt.passes.frontends.tosa import open_tosa
from hilt.passes.program import Array, Program
from hilt.targets.engine import Engine
from hilt.targets.engine_kinds import KINDS
from hilt.targets.errors import DeviceError, ToolError
from hilt.targets.ethosu.compiler import compile_timeout
from hilt.targets.ethosu.payload import StreamError
from hilt.targets.registry import TargetSpec

from ..activity import Activity
from ..errors import Mismatch, WeakCheckWarning, failure_of
from ..failure import Failure
from ..target import Target
from .causes import cause_of_bad_stream, cause_of_wrong_result
from .results import Status
from .suite import ConformanceTest

COMPILE_TIMEOUT_S = 60
"""For one operator. Vela needs under a second for most, and minutes for some with an axis above 65,536."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    detail: str = ""
    cause: str | None = None
    device: str = ""
    failure: Failure | None = None


class Bench:
    def __init__(self, spec: TargetSpec, engine: Engine, scratch: Path) -> None:
        self._spec, self._engine, self._scratch = spec, engine, scratch

    def try_model(self, name: str) -> Verdict:
        case = zoo.build(name)
        return self._check(
            lambda target: target.check(case.model, *case.inputs, calibration=case.calibration)
        )

    def try_test(self, test: ConformanceTest) -> Verdict:
        path = self._scratch / f"{test.name}.tosa"
        program = open_tosa(path, test.graph).program
        inputs = [x.astype(port.dtype) for x, port in zip(test.inputs, program.inputs, strict=True)]
        try:
            with compile_timeout(COMPILE_TIMEOUT_S):
                self._engine.prepare(program)
        except UnsupportedModel as error:
            return _not_accepted(error)
        except ToolError as error:
            return Verdict(Status.COMPILER_BROKE, str(error))
        except DeviceError as error:
            return Verdict(Status.DEVICE_FAULT, str(error))
        path.write_bytes(test.graph)
        try:
            verdict = self._check(lambda target: target.check(path, *inputs), triage=False)
        finally:
            path.unlink()
        if verdict.status == Status.PASSED or not self._spec.npu or self._spec.npu.family == "u85":
            return verdict
        return self._against_model(test, program, inputs, verdict)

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
        except ConfigError:  # no test would fare better
            raise
        except HiltError as error:
            return Verdict(Status.ERROR, str(error))
        return Verdict(Status.PASSED, device=activities[-1].device)

    def _against_model(
        self, test: ConformanceTest, program: Program, inputs: Sequence[Array], verdict: Verdict
    ) -> Verdict:
        """A known cause holds only where the stream itself shows it, so none can hide a fault of silicon."""
        members = self._spec.members
        member = next((each for each in members if each.device == verdict.device), members[0])
        model = KINDS["model"].open(member, None)
        try:
            modelled = model.run(program, inputs)
        except StreamError as error:
            # Any other fault or error may be the device's own, whatever it was asked.
            ran_on_model = str(error) in verdict.detail
            cause = cause_of_bad_stream(test.name, str(error), ran_on_model=ran_on_model)
            if cause and (ran_on_model or verdict.status == Status.FAILED):
                return Verdict(Status.EXPLAINED, _difference(verdict.detail), cause, verdict.device)
            return (
                verdict if ran_on_model else _noted(verdict, f"hilt's NPU model refuses the stream: {error}")
            )
        except ToolError:
            return verdict
        finally:
            model.close()

        whole = verdict.failure and verdict.failure.whole
        if not whole or not (reference := whole.evidence.reference):
            return verdict
        if not _are_equal(whole.evidence.device, modelled.outputs):
            is_right = _are_equal(modelled.outputs, reference.outputs)
            what = "the expected values" if is_right else "other wrong values"
            return _noted(verdict, f"hilt's NPU model gives {what} on the same stream")
        if cause := cause_of_wrong_result(test.name, modelled.outputs[0], reference.outputs[0]):
            return Verdict(Status.EXPLAINED, _difference(verdict.detail), cause, verdict.device)
        if member.engine in ("model", "qemu"):
            return verdict
        return _noted(verdict, "hilt's NPU model gives the same values, which points to the compiler")


def _not_accepted(error: UnsupportedModel) -> Verdict:
    return Verdict(Status.NOT_ACCEPTED, "; ".join(dict.fromkeys(each.reason for each in error.refusals)))


def _noted(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, detail=f"{verdict.detail}\n  {note}")


def _difference(message: str) -> str:
    """Without the blame and advice, which the cause replaces."""
    return message.partition("\n  blame:")[0]


def _are_equal(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))
