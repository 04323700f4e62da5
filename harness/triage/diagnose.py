"""Chooses what to examine for a mismatch, and sees to it that triage never hides the mismatch itself."""

from hilt.passes.frontends.files import first_line

from ..compare.comparison import Comparison
from ..compare.original import Original
from ..compare.passes import Passes
from ..compare.run import Run, lowest_sqnr
from ..compare.verdict import Verdict
from ..errors import Mismatch, mismatch
from ..session import Session
from .device import examine_device
from .diagnosis import Diagnosis
from .failure import Failure
from .inquiry import Inquiry, OutOfTime
from .lowering import examine_import, examine_lowering
from .parts import examine_parts
from .picture import picture


def diagnose(session: Session, model: str, verdict: Verdict, seconds: float) -> Mismatch:
    run, failed, engine = verdict.run, verdict.failed, session.engine
    assert failed is not None
    ran_on, log = engine.spec, engine.take_log()
    inquiry = Inquiry(session, run, verdict.tolerance, Diagnosis(*failed.blame()), seconds)
    try:
        inquiry.found(errors=picture(failed))
        with engine.staying():
            if seconds:
                _examine(inquiry, failed)
    except OutOfTime:
        inquiry.note(
            f"triage stopped after its {seconds:g} s; in pytest, --hilt-triage-seconds gives it longer"
        )
    except Exception as error:
        inquiry.note(f"triage could not go on: {type(error).__name__}: {first_line(error)}")

    whole, smallest = (
        each if each and Verdict(each, verdict.tolerance).failed else None
        for each in (inquiry.run, inquiry.smallest)
    )
    found = inquiry.diagnosis
    failure = Failure(model, failed, found, whole, smallest, session.spec, ran_on, run.device, log)
    return mismatch(failed.message(found.notes, found.blame), failure)


def _examine(inquiry: Inquiry, failed: Comparison) -> None:
    stage, segments = inquiry.diagnosis.stage, failed.run.segments
    if failed.run.segment and failed.run.segment.title:
        inquiry.note(f"first differing segment: {failed.run.segment.title}")
    if failed.run.segment and segments:
        examine_parts(inquiry, failed)
    elif isinstance(failed, Original) and stage != "compiler-or-device":
        return  # the program is as near to the model as it has to be
    elif stage in ("lowering", "emission") and not segments:
        examine_lowering(inquiry, failed.failing, type(failed))
    elif stage == "lowering" and isinstance(failed, Passes):
        examine_import(inquiry, failed.run, failed.failing)
    elif stage == "lowering":
        inquiry.run = min(segments, key=_accuracy)
        examine_lowering(inquiry, range(len(inquiry.run.ports)), type(failed))
    elif stage != "expected" and not segments:
        examine_device(inquiry, failed)


def _accuracy(run: Run) -> float:
    assert run.source is not None
    return lowest_sqnr(run.ports, run.outputs, run.source.outputs)
