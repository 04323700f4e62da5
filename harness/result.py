"""What a check that passed gives the user."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hilt.passes.base.errors import Refusal
from hilt.passes.base.program import Array

from .compare.original import OriginalSteps
from .compare.verdict import Verdict
from .records import CheckRecord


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
    """The worst output's, against the source model or, where there is none, against the reference."""

    engine: str
    metrics: Mapping[str, float]
    compared_with: tuple[str, ...]
    """What the device's outputs were really compared with."""

    host_nodes: tuple[Refusal, ...] = ()
    """The nodes, or a file's CPU operators, that ran on the host: each one's `node`, `op` and `reason`."""

    device: str = ""
    """The lab device that ran. On `gpu:*` also its model and driver, with "software" or "CPU" where so."""

    calibrated_on_inputs: bool = False
    """Whether the checked inputs were among the calibration samples, so that other data may fare worse."""

    steps_from: str = field(default="", repr=False)
    """The one of `compared_with` that `max_steps` is counted from, if any."""


def result_of(verdict: Verdict) -> Result:
    run = verdict.run
    return Result(
        outputs=run.for_user(run.outputs),
        reference=run.for_user(run.deployed),
        max_steps=verdict.max_steps,
        sqnr_db=verdict.sqnr_db,
        engine=run.engine,
        metrics=dict(run.metrics),
        compared_with=run.compared_with,
        host_nodes=run.host_nodes,
        device=run.device,
        calibrated_on_inputs=run.calibrated_on_inputs,
        steps_from=verdict.steps_from,
    )


def record_of(model: str, verdict: Verdict) -> CheckRecord:
    run = verdict.run
    host_nodes = [f"{each.node} ({each.op})" for each in run.host_nodes]
    if not (run.compared_with or verdict.failed):
        return CheckRecord(run.engine, "ran", host_nodes=host_nodes)
    has_steps = run.reference or OriginalSteps.answer_in(run) or not (run.source or run.original)
    return CheckRecord(
        run.engine,
        "mismatched" if verdict.failed else "passed",
        run.compared_with,
        verdict.max_steps if has_steps else None,
        verdict.sqnr_db if run.source or run.original else None,
        host_nodes,
        model=model,
        metrics=dict(run.metrics),
        calibrated_on_inputs=run.calibrated_on_inputs,
    )
