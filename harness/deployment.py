"""A program on an engine. Every run of a device, and so every verdict, goes through here."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hilt.passes.base.cache.results import caching
from hilt.passes.base.program import Array, Program, Segment
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.source import ProgramSource, Source
from hilt.passes.lowering import Lowering
from hilt.targets.formats import format_of

from .compare.answers import expected_answer, judge_lowered, judge_segment, require_an_answer
from .compare.run import Run, combined_metrics, joined
from .compare.verdict import Verdict
from .compare.weakness import weaknesses
from .errors import Mismatch, WeakCheckWarning
from .layers import Layer, layers_of
from .result import Result, record_of, result_of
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
    ) -> None:
        """A source that is deployed as it is needs nothing more."""
        if program is None:
            assert isinstance(source, ProgramSource)
            program = Program.whole(source.segment, len(source.inputs))
        self._session, self._source, self._lowering, self._split = session, source, lowering, split
        self.program, self._example = program, lowering.inputs if lowering else example

    @property
    def metrics(self) -> dict[str, float]:
        """The compiler's figures, without a run."""
        with caching():
            prepare = self._session.engine.prepare
            return combined_metrics([prepare(each) for each in self.program.segments if each.on_device])

    @property
    def layers(self) -> list[Layer]:
        """In the order in which they run, with the compiler's figures."""
        with caching():
            return layers_of(self.program, self._session.engine)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write what was checked, ready to ship. Returns the path of the file that the device runs."""
        from .save import save

        self._require_calibration("save")
        with self._session.recording_errors(), caching():
            return save(folder, self._session, self._source, self.program, self._lowering, self._example)

    def run(self, *inputs: Any) -> list[Array]:
        """The device's outputs, in the source model's types and shapes. Compares nothing."""
        with self._session.recording_errors(), caching():
            verdict = self._execute(conform_inputs(self._source, inputs), _without_answers)
            if verdict.failed:
                raise Mismatch(verdict.failed.message())
        self._session.record(record_of(self._source.name, verdict))
        return verdict.run.in_source_types(verdict.run.outputs)

    def check(self, *inputs: Any, tolerance: Tolerance | None = None, expected: Any = None) -> Result:
        """Run the model, and raise a Mismatch unless it agrees with its host reference and its source."""
        session, name = self._session, self._source.name
        with session.recording_errors():
            limits, arrays = limits_of(tolerance), conform_inputs(self._source, inputs)
            require_an_answer(self._source, self.program, session.engine, expected)
            with caching():  # which triage must neither trust nor flood
                verdict = self.judge(arrays, limits, expected)
            if verdict.failed:
                session.record(record_of(name, verdict))
                raise session.explain(name, verdict)
            for weakness in weaknesses(verdict):
                warnings.warn(weakness, WeakCheckWarning, stacklevel=_level_of_user())
        session.record(record_of(name, verdict))
        return result_of(verdict)

    def judge(self, inputs: Sequence[Array], tolerance: Tolerance, expected: Any = None) -> Verdict:
        """The heart of `check`, for triage and replay too: it neither raises a Mismatch nor records."""
        session, source = self._session, self._source
        # Wrong expected outputs are refused before a model's state moves on, where the ports are known.
        answer = None if self._split else expected_answer(self.program.segments[0].outputs, expected, source)

        def judge(run: Run) -> Verdict:
            return judge_segment(
                replace(run, expected=answer), source, session.engine, session.states, tolerance
            )

        verdict = self._execute(inputs, judge)
        if (run := verdict.run).segments:  # each has passed, and the model as a whole remains
            return judge_lowered(
                replace(run, expected=expected_answer(run.ports, expected, source)), tolerance
            )
        return verdict

    def _require_calibration(self, action: str) -> None:
        for lowering in filter(None, self._split.lowerings.values() if self._split else [self._lowering]):
            lowering.require_calibration(action)

    def _execute(self, inputs: Sequence[Array], judge: Callable[[Run], Verdict]) -> Verdict:
        """Each segment is judged at once, so that a fault is not blamed on what comes after it.

        Returns the verdict on the only segment or on the first that fails, or else the joined run.
        """
        whole = self._lowering and self._lowering.with_inputs(inputs)
        program, split, tensors = self.program, self._split, dict(enumerate(inputs))
        runs, index = [], 0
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
                lowering = split.lowerings[index].with_inputs(arrays) if split else whole
                verdict = judge(self._run_on_device(segment, arrays, lowering, judge is not _without_answers))
                if verdict.failed or not split:
                    return verdict
                runs.append(verdict.run)
                outputs = verdict.run.in_source_types(verdict.run.outputs)
            tensors.update(zip(segment.writes, outputs, strict=True))
            index += 1
        return Verdict(replace(joined(program, runs, tensors), lowering=whole), Tolerance(), kinds=())

    def _run_on_device(
        self, segment: Segment, inputs: Sequence[Array], lowering: Lowering | None, compared: bool
    ) -> Run:
        stored = [port.to_device(inputs[port.position]) for port in segment.inputs]
        if lowering:
            lowering.require_exact_integers()
        with lowering.running_graphs_meanwhile() if lowering and compared else nullcontext():
            run = self._session.run(segment, stored)
        return replace(run, lowering=lowering, is_segment=bool(self._split))


def _without_answers(run: Run) -> Verdict:
    verdict = Verdict(run, Tolerance())
    if run.lowering and not verdict.failed:
        run.lowering.require_float32_range(run.ports, run.outputs)
    return verdict


def _level_of_user() -> int:
    """For the caller's `warnings.warn`: the first frame that is not the harness's own."""
    level, frame, folder = 1, sys._getframe(1), Path(__file__).parent
    while frame.f_back and Path(frame.f_code.co_filename).parent == folder:
        level, frame = level + 1, frame.f_back
    return level
