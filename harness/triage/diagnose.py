"""Chooses what to examine for a mismatch, and sees to it that triage never hides the mismatch itself."""

from hilt.passes.frontends.files import first_line
from hilt.targets.engine import Engine
from hilt.targets.formats.tosa.reference import ReferenceEngine

from ..compare import is_lowered_well, judge
from ..compare.comparison import Comparison, Finding
from ..compare.run import Evidence, lowest_sqnr
from ..gather import Gathered, Subject
from ..tolerance import Tolerance
from .device import examine_device
from .diagnosis import Diagnosis, Stage
from .failure import Trial
from .inquiry import Inquiry, OutOfTime
from .lowering import examine_import, examine_lowering
from .picture import picture

_SIDES: dict[Comparison, Stage] = {"silicon": "device", "passes": "lowering", "emission": "emission"}


def diagnose(
    engine: Engine, gathered: Gathered, finding: Finding, tolerance: Tolerance, seconds: float
) -> tuple[Diagnosis, Trial | None, Trial | None]:
    """Also returns the trial that failed, and the smallest part of it that was seen to."""
    evidence = gathered.evidence
    side = _side(engine, evidence, finding, tolerance)
    inquiry = Inquiry(engine, gathered.subjects[0], tolerance, Diagnosis(side, finding.blame), seconds)
    is_whole = inquiry.subject.trial.evidence is evidence
    try:
        inquiry.found(errors=picture(evidence, finding))
        with engine.staying():
            if not seconds or side == "expected":
                pass
            elif side in ("lowering", "emission") and is_whole:
                examine_lowering(inquiry, finding.outputs, finding.comparison)
            elif side == "lowering":
                _examine_segments(inquiry, gathered, finding)
            elif is_whole:
                examine_device(inquiry, finding)
    except OutOfTime:
        inquiry.note(
            f"triage stopped after its {seconds:g} s; in pytest, --hilt-triage-seconds gives it longer"
        )
    except Exception as error:
        inquiry.note(f"triage could not go on: {type(error).__name__}: {first_line(error)}")

    def if_failing(trial: Trial | None) -> Trial | None:
        return trial if trial and judge(trial.evidence, tolerance) else None

    return inquiry.diagnosis, if_failing(inquiry.subject.trial), if_failing(inquiry.smallest)


def _side(engine: Engine, evidence: Evidence, finding: Finding, tolerance: Tolerance) -> Stage:
    """What the comparisons alone can tell."""
    reference, source = evidence.reference, evidence.source
    if finding.comparison == "given" and (reference or source or isinstance(engine, ReferenceEngine)):
        return "expected"
    if finding.comparison in _SIDES:
        return _SIDES[finding.comparison]
    if finding.comparison != "accuracy" or not source:
        return "compiler-or-device"
    return "compiler-or-device" if is_lowered_well(evidence, tolerance) else "lowering"


def _examine_segments(inquiry: Inquiry, gathered: Gathered, finding: Finding) -> None:
    """The model is split between the device and the host: examine its least accurate segment."""

    def accuracy(subject: Subject) -> float:
        evidence = subject.trial.evidence
        assert evidence.source is not None
        return lowest_sqnr(evidence.ports, evidence.device, evidence.source.outputs)

    assert gathered.request is not None
    if finding.comparison == "passes":
        examine_import(inquiry, gathered.request, gathered.evidence, finding.outputs)
        return
    inquiry.subject = min(gathered.subjects, key=accuracy)
    examine_lowering(inquiry, range(len(inquiry.subject.trial.evidence.ports)), "accuracy")
