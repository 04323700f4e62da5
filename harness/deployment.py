"""A program on an engine. Every run of a device, and so every verdict, goes through here."""

import copy
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from hilt.passes.base.cache.results import caching
from hilt.passes.base.program import Array, Program, Segment
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.source import ProgramSource, Source
from hilt.passes.lowering import Lowering
from hilt.passes.stages import Stage
from hilt.targets.files import program_for
from hilt.targets.formats import format_of

from .call import Call
from .compare.answers import expected_answer, judge_lowered, judge_segment, require_an_answer
from .compare.run import Answer, Run, combined_metrics, joined
from .compare.verdict import Verdict
from .compare.weakness import weaknesses
from .errors import Mismatch, warn_of_weakness
from .evaluate.metrics import MetricForm
from .evaluate.score import DEFAULT_MAX_DROP, DEFAULT_METRIC, Score
from .layers import Layer, layers_of
from .records import CheckRecord
from .result import Result, record_of, result_of
from .run_state import RunState
from .session import Session
from .tolerance import Tolerance, limits_of

if TYPE_CHECKING:
    from hilt.passes.cutting.split import Split


class Deployment:
    """What `Target.deploy` returns. It can be used for as long as its target is open."""

    def __init__(
        self,
        session: Session,
        source: Source,
        program: Program | None = None,
        lowering: Lowering | None = None,
        split: "Split | None" = None,
        example: Sequence[Array] = (),
        run_state: RunState | None = None,
    ) -> None:
        """A source that is deployed as it is needs nothing more."""
        if program is None:
            assert isinstance(source, ProgramSource)
            program = program_for(source.segment, len(source.inputs), session.engine)
        self._session, self._source, self._lowering, self._split = session, source, lowering, split
        self.program, self._example = program, lowering.inputs if lowering else example
        self._run_state = run_state or RunState(session, source, program.first_state)
        self._provenance = replace(session.provenance, program=program)

    @property
    def metrics(self) -> dict[str, float]:
        """The compiler's figures, without a run."""
        with caching():
            prepare = self._session.engine.prepare
            figures = combined_metrics([prepare(each) for each in self.program.segments if each.on_device])
            return figures | dict(self.program.metrics)

    @property
    def layers(self) -> list[Layer]:
        """In the order in which they run, with the compiler's figures."""
        with caching():
            return layers_of(self.program, self._session.engine)

    @cached_property
    def stages(self) -> Mapping[str, Stage]:
        """By name, in order, what each pass did. Empty for a model that is deployed as it is."""
        with self._session.recording_errors():
            lowered = self._split or self._lowering
            return MappingProxyType(dict(lowered.stages if lowered else {}))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write what was checked, ready to ship. Returns the path of the file that the device runs."""
        from .save import save

        self._require_calibration("save")
        with self._session.recording_errors(), caching():
            return save(folder, self._session, self._source, self.program, self._lowering, self._example)

    def run(self, *inputs: Any, kwargs: Mapping[str, Any] | None = None) -> list[Array]:
        """The device's outputs, in the source model's types and shapes. Compares nothing."""
        with self._session.recording_errors(), caching():
            call = self._call(inputs, kwargs)
            self._session.provenance = self._provenance.of_call(call.inputs, {})
            verdict = self._infer(call)
            if verdict.failed:
                raise Mismatch(verdict.failed.message())
        self._record(record_of(self._source.name, verdict))
        return verdict.run.for_user(verdict.run.outputs)

    def check(
        self,
        *inputs: Any,
        tolerance: Tolerance | None = None,
        expected: Any = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> Result:
        """Run the model, and raise a Mismatch unless it agrees with its host reference and its source.

        Without inputs it checks each case that the file brings, and returns the result that is furthest off.
        """
        cases = self._source.cases if isinstance(self._source, ProgramSource) else ()
        if inputs or expected is not None or not cases:
            return self._check(inputs, kwargs, tolerance, expected)
        results = []
        for number, case in enumerate(cases, 1):
            try:
                results.append(self._check(case.inputs, kwargs, tolerance, case.expected))
            except Mismatch as error:
                error.args = (f"{error}\n  this was the file's case {number} of {len(cases)}",)
                raise
        return min(results, key=lambda result: result.sqnr_db)

    def _check(
        self,
        inputs: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        tolerance: Tolerance | None,
        expected: Any,
    ) -> Result:
        session, name = self._session, self._source.name
        with session.recording_errors():
            limits, call = limits_of(tolerance), self._call(inputs, kwargs)
            session.provenance = self._provenance.of_call([call.inputs, expected], vars(limits))
            require_an_answer(self._source, self.program, session.engine, self._run_state.lineage or expected)
            with caching():  # which triage must neither trust nor flood
                verdict = self.judge(call, limits, expected)
            if verdict.failed:
                self._record(record_of(name, verdict))
                raise session.explain(name, verdict)
            for weakness in weaknesses(verdict):
                warn_of_weakness(weakness)
        self._record(record_of(name, verdict))
        return result_of(verdict)

    def evaluate(
        self, data: Any, metric: MetricForm = DEFAULT_METRIC, max_drop: float | None = DEFAULT_MAX_DROP
    ) -> Score:
        """Score (sample, label) pairs. Raise a Mismatch if the device is wrong, or scores too low."""
        from .evaluate.evaluation import Evaluation, Lane
        from .evaluate.samples import DataSet, form_of

        session, source = self._session, self._source
        with session.recording_errors():
            session.provenance = self._provenance.of_call(None, {"max_drop": max_drop})
            own, *lanes = (Lane(each._infer, each.judge) for each in (self, *self._side_by_side()))
            evaluation = Evaluation(session, source, own, self._record, metric, max_drop)
            self._require_calibration("evaluate")
            form = form_of(source, self.program, self._example)
            with closing(DataSet(data, source, form)) as samples:
                return evaluation.run(samples, form.batch, lanes, self._run_bytes())

    def judge(self, call: Call, tolerance: Tolerance, expected: Any = None) -> Verdict:
        """The heart of `check`, for triage and replay too.

        It raises and records no mismatch of the device, only one of the user's own passes or `source`.
        """
        session, source = self._session, self._source
        # Wrong expected outputs are refused before a model's state moves on, where the ports are known.
        whole = self.program.file or self.program.segments[0]
        answer = None if self._split else expected_answer(whole.outputs, expected, source)

        def judge(run: Run) -> Verdict:
            if run.lowering:
                run.lowering.hold_rewrites()
            if not run.is_segment:
                run = self._with_answers(call, run, answer, tolerance)
            return judge_segment(run, source, session.engine, session.states, tolerance)

        verdict = self._execute(call, judge)
        if (run := verdict.run).segments and run.segment:  # each part has passed, and the file remains
            return judge(run)
        if run.segments:
            assert run.lowering is not None
            run.lowering.hold_rewrites()
            answer = expected_answer(run.ports, expected, source)
            return judge_lowered(self._with_answers(call, run, answer, tolerance), tolerance)
        return verdict

    def _side_by_side(self) -> list["Deployment"]:
        """Copies that can run at the same time. A model with state takes its samples in order."""
        program, copies = self.program, list[Deployment]()
        files = [program.file] if program.file else program.segments
        if not (self._run_state.has_state or any(format_of(each).has_state(each) for each in files)):
            for engine in self._session.engine.lanes():
                copies.append(copy.copy(self))
                copies[-1]._session = replace(self._session, engine=engine)
        return copies

    def _run_bytes(self) -> int:
        """Each port's values, as the device stores them and as real numbers."""
        ports = (port for each in self.program.segments for port in (*each.inputs, *each.outputs))
        return sum(5 * math.prod(port.shape) for port in ports)

    def _with_answers(self, call: Call, run: Run, expected: Answer | None, tolerance: Tolerance) -> Run:
        self._run_state.hold_to_source(call, run, tolerance)
        return self._run_state.with_answers(call, replace(run, expected=expected and run.completed(expected)))

    def _call(self, inputs: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Call:
        is_as_given = isinstance(self._source, ProgramSource)
        return Call(conform_inputs(self._source, inputs, kwargs), inputs if is_as_given else ())

    def _require_calibration(self, action: str) -> None:
        for lowering in filter(None, self._split.lowerings.values() if self._split else [self._lowering]):
            lowering.require_calibration(action)

    def _record(self, record: CheckRecord) -> None:
        self._session.record(record)
        self._session.record_layers(record, self.program, lambda: self.layers)

    def _infer(self, call: Call) -> Verdict:
        return self._execute(call, _without_answers)

    def _execute(self, call: Call, judge: Callable[[Run], Verdict]) -> Verdict:
        """Each segment is judged at once, so that a fault is not blamed on what comes after it.

        Returns the verdict on the only segment or on the first that fails, or else the joined run.
        """
        inputs, made = self._run_state.start(call), call.runs
        whole = self._lowering and self._lowering.with_inputs(inputs)
        program, split, tensors = self.program, self._split, dict(enumerate(inputs))
        if program.file:
            tensors |= {port.position: port.to_device(inputs[port.position]) for port in program.file.inputs}
        runs, index = list[Run](), 0
        while index < len(program.segments):
            segment = program.segments[index]
            arrays = [tensors[number] for number in segment.reads]
            if not segment.on_device:
                outputs = format_of(segment).run_on_host(segment, arrays)
            elif split and split.lowerings[index].misfit(arrays):
                split = split.refit(index, tensors)  # for this run alone, so that no run depends on the last
                program = split.program
                continue
            else:
                if len(made) == len(runs):
                    lowering = split.lowerings[index].with_inputs(arrays) if split else whole
                    made.append(self._run_on_device(segment, arrays, lowering, judge is not _without_answers))
                else:
                    self._session.recall(made[len(runs)])
                if not made[0].is_segment:
                    self._run_state.follow(call, made[0])
                verdict = judge(made[len(runs)])
                if verdict.failed or not made[0].is_segment:
                    return verdict
                runs.append(verdict.run)
                outputs = verdict.run.in_source_types(verdict.run.outputs)
            tensors.update(zip(segment.writes, outputs, strict=True))
            index += 1
        run = replace(joined(program, runs, tensors), lowering=whole)
        self._run_state.follow(call, run := self._run_state.with_earlier_runs(call, run))
        return Verdict(run, Tolerance(), kinds=())

    def _run_on_device(
        self, segment: Segment, inputs: Sequence[Array], lowering: Lowering | None, compared: bool
    ) -> Run:
        stored = [port.to_device(inputs[port.position]) for port in segment.inputs]
        if self.program.file:  # whose tensors are known only by where they lie
            stored = [x.reshape(port.shape) for port, x in zip(segment.inputs, stored, strict=True)]
        if lowering:
            lowering.require_exact_integers()
        meanwhile: AbstractContextManager[None] = nullcontext()
        if lowering and compared:
            meanwhile = lowering.preparing_check_meanwhile(is_reference=self._session.engine.is_reference)
        with meanwhile:
            run = self._session.run(segment, stored)
        if self._split or self.program.file:
            return replace(run, lowering=lowering, is_segment=True)
        return replace(run, lowering=lowering, after_quantization=self.program.after_quantization)


def _without_answers(run: Run) -> Verdict:
    verdict = Verdict(run, Tolerance())
    if run.lowering and not verdict.failed:
        run.lowering.require_float32_range(run.ports, run.outputs)
    return verdict
