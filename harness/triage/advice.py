"""Looks for the cheapest cure for a quantized model that is too inaccurate. Each is tried on the target."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.base.samples import Samples
from hilt.passes.lowering import Lowering
from hilt.passes.quantization.calibrate import tuning_indices
from hilt.passes.quantization.precision import layer_names

from ..call import Call
from ..compare.accuracy import DEFAULT_MIN_SQNR_DB
from ..compare.run import Run
from ..compare.verdict import Verdict
from ..deploy import deploy_lowering
from .costs import Costs
from .inquiry import Inquiry
from .widening import Widening

_MARGINS_DB = (1.0, 4.0, 10.0)
"""The simulation rounds otherwise than the device, so it aims above the limit, and higher after a miss."""

_MOST_SAMPLES = 8
_WORTH_SAYING_DB = 2.0
_CYCLES = {"cycles": "cycles", "estimated_cycles": "estimated cycles"}


@dataclass(frozen=True)
class _Trial:
    change: str
    verdict: Verdict | None = None
    refusal: str = ""

    @property
    def passes(self) -> bool:
        return self.verdict is not None and not self.verdict.failed


def advise(inquiry: Inquiry, costs: Costs) -> None:
    """What was tried is told even when time is up."""
    advisor, tried = _Advisor(inquiry, costs), []
    try:
        for trial in advisor.trials():
            tried.append(trial)
            if trial.passes:
                break
    except BaseException:
        advisor.tell(tried, is_complete=False)
        raise
    advisor.tell(tried, is_complete=True)


class _Advisor:
    def __init__(self, inquiry: Inquiry, costs: Costs) -> None:
        assert inquiry.whole.lowering is not None
        self._inquiry, self._costs, self._whole = inquiry, costs, inquiry.whole.lowering
        self._now_db = Verdict(inquiry.whole, inquiry.tolerance).sqnr_db

    def trials(self) -> Iterator[_Trial]:
        """The cheapest first."""
        whole, kinds = self._whole, self._costs.by_kind
        if kinds["clipping"] > sum(kinds.values()) / 4 and not whole.calibrates_on_inputs:
            samples = Samples([*Samples.of([whole.inputs]).rows, *whole.samples.rows])
            change = "calibrate on samples that cover these inputs; adding them to the calibration"
            yield self._tried(change, replace(whole, samples=samples, has_calibration=True))
        for activations in self._mappings():
            change = f"activations={json.dumps(activations, ensure_ascii=False)}"
            yield self._tried(change, replace(whole, options={**whole.options, "activations": activations}))

    def tell(self, tried: list[_Trial], *, is_complete: bool) -> None:
        note, run = self._inquiry.note, [(each.verdict.sqnr_db, each) for each in tried if each.verdict]
        if tried and tried[-1].passes:
            note(f"next: {self._outcome(tried[-1])}, and passes")
            return
        best_db, best = max(run, key=lambda pair: pair[0], default=(self._now_db, None))
        if best and best_db >= self._now_db + _WORTH_SAYING_DB:
            note(f"next: {self._outcome(best)}; that is the best that was found, and not enough")
        elif best:
            note(f"no cure was found: the best that was tried gives {best_db:.1f} dB")
        for refusal in list(dict.fromkeys(each.refusal for each in tried if each.refusal))[:1]:
            note(f"with more layers in 16 bits the model is refused: {refusal}")
        if is_complete and (guess := self._guess()):
            note(f"next, a guess that hilt cannot try: {guess}")

    def _mappings(self) -> Iterator[dict[str, str]]:
        inquiry, own = self._inquiry, self._inquiry.lowering
        required = inquiry.tolerance.min_sqnr_db
        required = DEFAULT_MIN_SQNR_DB if required is None else required
        samples = [own.samples[index] for index in tuning_indices(len(own.samples), _MOST_SAMPLES)]
        widening = Widening(self._costs, samples, required)
        seen: list[dict[str, str]] = []
        if widening.narrow and widening.best_db > widening.now_db + 0.5:
            # A segment, or a limit other than the SQNR's, says only by how much it has to get better.
            goal = max(
                required if not inquiry.run.is_segment else 0,
                widening.now_db + max(required - self._now_db, 0),
            )
            for margin in _MARGINS_DB:
                if (mapping := self._mapping(widening, widening.cheapest(goal + margin))) not in seen:
                    seen.append(mapping)
                    yield mapping
        is_narrow = widening.narrow or (
            inquiry.run.is_segment and self._whole.options["activations"] == "int8"
        )
        if (
            is_narrow
            and {"*": "int16"} not in [*seen, self._whole.options["activations"]]
            and self._whole.options["activations"] != "int16"
        ):
            yield {"*": "int16"}

    def _mapping(self, widening: Widening, names: list[str]) -> dict[str, str]:
        inquiry, given = self._inquiry, self._whole.options["activations"]
        if given == "int8" and not inquiry.run.is_segment:
            known = {
                **layer_names(inquiry.snapshots[1].model),
                **layer_names(inquiry.float_snapshots[-1].model),
            }
            return dict.fromkeys(widening.as_patterns(names, list(known)), "int16")
        added = dict.fromkeys((inquiry.layer((name, "")).node for name in names), "int16")
        return {**(given if isinstance(given, Mapping) else {"*": given} if given != "int8" else {}), **added}

    def _tried(self, change: str, lowering: Lowering) -> _Trial:
        inquiry = self._inquiry
        inquiry.require_time()
        try:
            deployment = deploy_lowering(
                inquiry.session, lowering, inquiry.segment.compiler, may_split=inquiry.run.is_segment
            )
        except UnsupportedModel as error:
            return _Trial(change, refusal=error.refusals[0].reason if error.refusals else str(error))
        inquiry.found(device_runs=inquiry.diagnosis.device_runs + 1)
        return _Trial(change, deployment.judge(Call(lowering.inputs), inquiry.tolerance))

    def _outcome(self, trial: _Trial) -> str:
        assert trial.verdict is not None
        cycles = _cycles(trial.verdict.run, self._inquiry.whole)
        return f"{trial.change} gives {trial.verdict.sqnr_db:.1f} dB{cycles}"

    def _guess(self) -> str | None:
        kinds = self._costs.by_kind
        if kinds["weights"] < sum(kinds.values()) / 2:
            return None
        if len(self._whole.samples) < _MOST_SAMPLES:
            return "give a few dozen calibration samples, with which hilt rounds the weights better"
        return "weights have 8 bits on every integer target, so train the model for that"


def _cycles(run: Run, before: Run) -> str:
    for key, words in _CYCLES.items():
        if key in run.metrics and before.metrics.get(key):
            return f" in {run.metrics[key]:,.0f} {words} ({run.metrics[key] / before.metrics[key] - 1:+.0%})"
    return ""
