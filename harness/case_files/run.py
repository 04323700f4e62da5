"""Runs one case on a target: a check, an evaluation, or both on one deployment."""

from typing import Any

from ..options import options_in
from ..save.manifest import require_intact
from ..target import Target
from ..tolerance import Tolerance
from .data import expected_outputs, open_case, open_evaluation
from .schema import Case


def run_case(target: Target, case: Case) -> None:
    if case.manifest:
        require_intact(case.manifest)
    assert case.model is not None
    reading: dict[str, Any] = {
        "calibration_files": case.calibration,
        "options": options_in(case),
        "input_type": case.input_type,
        "calibration_type": case.calibration_type,
    }
    checking: dict[str, Any] = {
        "tolerance": Tolerance(**case.tolerance.model_dump()),
        "expected": expected_outputs(case.expected, case.expected_type) if case.expected else None,
    }
    if not case.samples:
        opened = open_case(case.model, case.inputs, case.seed, **reading)
        print(opened.description)
        target.check(opened.source, *opened.inputs, **checking, **opened.options)
        return
    reading |= {"inputs": case.inputs, "samples_type": case.samples_type, "labels_type": case.labels_type}
    opened, data = open_evaluation(case.model, case.samples, case.labels, **reading)
    print(opened.description)
    deployment = target.deploy(opened.source, *opened.inputs, **opened.options)
    if case.inputs:
        deployment.check(*opened.inputs, **checking)
    print(deployment.evaluate(data, case.metric, case.max_drop))
