"""Runs a data set through a deployment, and holds some of the outputs that it scored to the references."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from hilt.passes.base.cache.results import caching
from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array
from hilt.passes.frontends.source import GraphSource, Source
from hilt.targets.monitor.progress import progress_bar

from ..call import Call
from ..compare.accuracy import Accuracy
from ..compare.original import Original
from ..compare.run import Run, real_values
from ..compare.verdict import Verdict
from ..errors import Mismatch, warn_of_weakness
from ..provenance import is_wanted, numbers_in, short_hash
from ..records import CheckRecord
from ..result import record_of
from ..session import Session
from ..tolerance import Tolerance
from . import blame
from .metrics import MetricForm, Outputs, has_dropped
from .samples import DataSet, Sample
from .score import Score, checked_drop
from .spread import Spread
from .tally import Inference, Tally

LABELS = "the labels"

_WORST_HELD = 2
"""If the metric has dropped, all of the worst are held."""


class Lane(NamedTuple):
    """A deployment's run without answers, and its verdict on a run."""

    infer: Callable[[Call], Verdict]
    judge: Callable[[Call, Tolerance], Verdict]


class _Batch(NamedTuple):
    samples: Sequence[Sample]
    inference: Inference


class _WrongSample(Exception):
    """It is examined once the other lanes have left the devices."""

    def __init__(self, inference: Inference, verdict: Verdict) -> None:
        self.inference, self.verdict = inference, verdict


class Evaluation:
    def __init__(
        self,
        session: Session,
        source: Source,
        lane: Lane,
        record: Callable[[CheckRecord], None],
        metric: MetricForm,
        max_drop: float | None,
    ) -> None:
        self._session, self._source = session, source
        self._lane, self._record = lane, record
        self._tally, self._max_drop = Tally(metric), checked_drop(max_drop, metric)
        self._title = f"{source.name} on {session.engine.name}"
        self._is_lowered = isinstance(source, GraphSource)
        capabilities = session.engine.capabilities
        self._is_quantized = capabilities.profile == "int"
        self._is_lossless = not self._is_quantized and capabilities.precision == "fp32"
        self._score: Score | None = None
        self._first: Verdict | None = None
        self._held = self._max_steps = 0
        self._devices: set[str] = set()
        self._warnings: dict[str, None] = {}

    def run(self, data: DataSet, batch: int, lanes: Sequence[Lane], run_bytes: int) -> Score:
        """`lanes` can work at the same time. One run holds about `run_bytes` until it is scored."""
        try:
            with Spread(self._lane, lanes, run_bytes) as spread:
                score = self._score = self._score_all(data, batch, spread)
                has_failed = (
                    self._max_drop is not None
                    and score.source is not None
                    and has_dropped(score.device, score.source, self._max_drop)
                )
                worst = self._tally.worst[: None if has_failed else _WORST_HELD]
                self._hold_all(dict.fromkeys([*worst, *self._tally.farthest]), spread)
        except _WrongSample as wrong:
            raise self._blame_sample(wrong.inference, wrong.verdict) from None
        if has_failed:
            raise self._blame_drop(score)
        self._warn(score)
        self._record(self._record_of(self._first))
        return score

    def _score_all(self, data: DataSet, batch: int, spread: Spread[Lane]) -> Score:
        with progress_bar(self._title, data.expected_count, "sample") as advance:

            def take(each: _Batch, verdict: Verdict) -> None:
                self._add(each, verdict, batch)
                advance(len(each.samples))

            spread.run(self._batches(data), self._run, take)
        return self._tally.score()

    def _hold_all(self, suspects: Collection[Inference], spread: Spread[Lane]) -> None:
        with progress_bar(f"{self._title}, against its references", len(suspects), "run") as advance:

            def take(inference: Inference, _: Verdict) -> None:
                self._hold(inference)
                advance(1)

            spread.run(suspects, self._judge, take)

    def _batches(self, data: DataSet) -> Iterator[_Batch]:
        for samples, inputs in data.batches():
            if is_wanted():
                hashes, labels = self._session.provenance.hashes, [each.label for each in samples]
                hashes["data"] = short_hash([hashes["data"], numbers_in([inputs, labels])])
            yield _Batch(samples, Inference(range(samples[0].index, samples[-1].index + 1), Call(inputs)))

    def _run(self, batch: _Batch, lane: Lane) -> Verdict:
        """Without a source, the reference runs on every sample."""
        inference = batch.inference
        with _naming(inference):
            if self._is_lowered and self._first:
                with caching():
                    return lane.infer(inference.call)
            return self._judge(inference, lane)

    def _add(self, each: _Batch, verdict: Verdict, batch: int) -> None:
        samples, inference = each
        with _naming(inference):
            run, truth = self._with_truth(inference, verdict)
        if truth is None and self._max_drop is not None:
            raise ConfigError(
                f"there is no drop to measure, as nothing but {run.engine} itself can run "
                f"{self._source.name}; pass max_drop=None (--max-drop none) to score it on the labels alone, "
                "or evaluate the model that it was made from"
            )
        ports = run.ports[: run.own_outputs]
        device, source = (
            list(map(real_values, ports, run.outputs)),
            truth and list(map(real_values, ports, truth)),
        )
        is_broken = source and any(map(_is_not_a_number, device, source))
        if is_broken and (verdict := self._hold(inference)).failed:  # or the metric would get the blame
            raise _WrongSample(inference, verdict)
        for row, sample in enumerate(samples):
            own, right = (_row(each, row, batch, inference) for each in (device, source or []))
            self._tally.add(sample, inference, ports, own, right or None)

    def _with_truth(self, inference: Inference, verdict: Verdict) -> tuple[Run, Outputs | None]:
        """The device's run, and the source's outputs. Each device's first run is held to the references."""
        devices = {run.device for run in inference.call.runs}
        is_first, self._devices = not devices <= self._devices, self._devices | devices
        if not (is_first or inference.verdict or verdict.failed):
            run, original = verdict.run, inference.call.original
            assert run.lowering is not None
            return run, original.outputs if original else run.lowering.run_source(run.ports)
        run = self._hold(inference).run
        answer = run.original or Accuracy.answer_in(run)
        return run, answer.outputs if answer else None

    def _judge(self, inference: Inference, lane: Lane) -> Verdict:
        if inference.verdict:
            return inference.verdict
        is_noisy = self._is_quantized and self._is_lowered
        tolerance = Tolerance(min_sqnr_db=-math.inf) if is_noisy else Tolerance()
        with caching() if self._is_lowered else nullcontext():  # which every sample would flood
            inference.verdict = lane.judge(inference.call, tolerance)
        return inference.verdict

    def _hold(self, inference: Inference) -> Verdict:
        """Raises if the device, a pass or emission is wrong. One sample's noise is no fault."""
        verdict = self._judge(inference, self._lane)
        if inference.is_held:
            return verdict
        inference.is_held = True
        # In fp32 there is no other comparison of the passes.
        is_lossless = (
            self._is_lossless and verdict.run.coarsest == "fp32" and not isinstance(verdict.failed, Original)
        )
        if verdict.failed and (is_lossless or not isinstance(verdict.failed, Accuracy)):
            raise _WrongSample(inference, verdict)
        self._first = self._first or verdict
        self._held, self._max_steps = self._held + 1, max(self._max_steps, verdict.max_steps)
        self._warnings |= dict.fromkeys(verdict.run.warnings)
        return verdict

    def _blame_sample(self, inference: Inference, verdict: Verdict) -> Mismatch:
        self._session.recall(verdict.run)
        self._record(self._record_of(verdict, has_failed=True))
        heading = [f"{inference} of the evaluation is computed wrongly, whatever that does to the metric"]
        heading += [f"  {self._score}"] if self._score else []
        return blame.explained(self._session, self._source.name, verdict, heading)

    def _blame_drop(self, score: Score) -> Exception:
        session, name, worst = self._session, self._source.name, self._tally.worst[0]
        session.recall((verdict := self._hold(worst)).run)
        if score.sqnr_db == math.inf:
            return ConfigError(
                f"{score.metric} gave {score.device:g} for the device and {score.source:g} for the source, "
                "on the very same outputs; make it depend on its arguments alone"
            )
        assert self._max_drop is not None
        heading = blame.describe_drop(session.engine.name, score, self._max_drop, self._held, verdict)
        if self._is_quantized and self._is_lowered:
            with caching():
                verdict = self._lane.judge(worst.call, blame.tolerance_for_advice(verdict))
        self._record(self._record_of(verdict, has_failed=True))
        if not verdict.failed:
            return blame.unexplained(session, name, verdict, heading)
        heading.append(f"what follows is about {worst} alone, the worst; evaluate again to confirm a cure")
        return blame.explained(session, name, verdict, heading)

    def _warn(self, score: Score) -> None:
        chance, limit = self._tally.chance, self._max_drop
        if chance and limit is not None and (score.source or 0) <= chance + limit:
            warn_of_weakness(
                f"the source's own {score.metric} is {score.source:.4g}, so a device that guesses would "
                "pass; check the labels' numbering and the samples' preprocessing"
            )
        for warning in self._warnings:
            warn_of_weakness(warning)

    def _record_of(self, verdict: Verdict | None, *, has_failed: bool = False) -> CheckRecord:
        assert verdict is not None
        run, score = verdict.run, self._score
        record = record_of(self._source.name, verdict)
        return replace(
            record,
            outcome="mismatched" if has_failed else "passed",
            model=self._source.name,
            metrics=dict(run.metrics),
            compared_with=(*run.compared_with, *[LABELS] * self._tally.has_labels),
            max_steps=None if record.max_steps is None else max(record.max_steps, self._max_steps),
            sqnr_db=score.sqnr_db if score and (run.source or run.original) else None,
            score=asdict(score) if score else None,
        )


@contextmanager
def _naming(inference: Inference) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{inference}: {error}") from None


def _is_not_a_number(device: Array, source: Array) -> bool:
    return device.shape == source.shape and bool((np.isfinite(source) & ~np.isfinite(device)).any())


def _row(outputs: Outputs, row: int, batch: int, inference: Inference) -> Outputs:
    if batch == 1:
        return outputs
    if any(each.shape[:1] != (batch,) for each in outputs):
        raise InputError(
            f"{inference}: an output has no row for each of the {batch} samples; deploy the model for one"
        )
    return [each[row : row + 1] for each in outputs]
