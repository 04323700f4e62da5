"""The Mismatch of an evaluation: a sample that fails its references, or a metric that has dropped."""

import math
from collections.abc import Sequence

from ..compare.accuracy import DEFAULT_MIN_SQNR_DB, Accuracy
from ..compare.verdict import Verdict
from ..errors import Mismatch, mismatch
from ..session import Session
from ..text import counted
from ..tolerance import Tolerance
from ..triage.diagnosis import Diagnosis, Stage
from ..triage.failure import Failure
from .score import Score

_HALF_THE_NOISE_DB = 6


def explained(session: Session, model: str, verdict: Verdict, heading: Sequence[str]) -> Mismatch:
    """Triage's message under a heading, without the Tolerance that `evaluate` would not take."""
    error = session.explain(model, verdict)
    lines = [line for line in error.args[0].splitlines() if "would pass with Tolerance(" not in line]
    error.args = ("\n".join([*heading, *lines]),)
    return error


def describe_drop(engine: str, score: Score, max_drop: float, held: int, verdict: Verdict) -> list[str]:
    assert score.source is not None
    run = verdict.run
    if run.reference:
        cleared = f"on {counted(held, 'run')}, the first and the worst, the device agrees with "
        cleared += run.reference.name
    else:
        cleared = "the engine is the reference model"
    return [
        f"{score.metric} on {engine} is {score.source - score.device:.4g} below the source's "
        f"(allowed: {max_drop:g})",
        f"  {score}",
        f"  worst samples: {', '.join(map(str, score.worst))}",
        f"  {cleared}",
    ]


def tolerance_for_advice(verdict: Verdict) -> Tolerance:
    """One that the worst sample fails, though it may pass a check. Triage then looks for what passes it."""
    if not math.isfinite(ratio := verdict.sqnr_db):
        return Tolerance()
    return Tolerance(min_sqnr_db=max(DEFAULT_MIN_SQNR_DB, math.ceil(ratio) + _HALF_THE_NOISE_DB))


def unexplained(session: Session, model: str, verdict: Verdict, heading: Sequence[str]) -> Mismatch:
    """Every comparison holds for the worst sample, so there is nothing to triage or to replay."""
    run, engine = verdict.run, session.engine
    stage: Stage
    if run.original and run.original_precision == "int" and (run.source or run.reference):
        stage, blame = "model", "what quantized the model (its rounding tips answers that are near a tie)"
    elif not run.source:
        stage, blame = "compiler-or-device", "device or compiler (within the allowed steps, it tips answers)"
    elif run.quantized:
        stage, blame = "quantization", "quantization (its rounding tips answers that are near a tie)"
    else:
        stage, blame = (
            "rounding",
            f"float rounding (that of {run.precision} tips answers that are near a tie)",
        )
    answer = run.original or Accuracy.answer_in(run)
    assert answer is not None
    comparison, found = Accuracy(run, answer, verdict.tolerance), Diagnosis(stage, blame)
    failure = Failure(
        model, comparison, found, None, None, session.spec, engine.spec, run.device, engine.take_log()
    )
    return mismatch("\n".join([*heading, f"  blame: {blame}"]), failure)
