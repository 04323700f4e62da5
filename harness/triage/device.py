"""A device that disagrees with its reference: is it flaky, and is it the compiler's fault or its own?"""

from dataclasses import replace

from hilt.passes.frontends.files import first_line
from hilt.targets.engine import Execution
from hilt.targets.formats.tflite.reference import has_state

from ..compare import judge, judge_device
from ..compare.comparison import Finding
from ..compare.run import Expected
from ..tolerance import Tolerance
from .bisect import find_layer
from .inquiry import Inquiry
from .noise import plot_lowering

_RERUNS = 5
_TIME_FOR_RERUNS = 0.1


def examine_device(inquiry: Inquiry, finding: Finding) -> None:
    trial = inquiry.subject.trial
    if has_state(trial.segment):
        inquiry.note("the model has state, which another run would change, so the device did not run again")
        return
    is_steady = _run_again(inquiry, finding)
    if is_steady:
        _ask_witness(inquiry, finding)
    if is_steady and trial.evidence.reference:
        find_layer(inquiry)
    if inquiry.subject.job.request:
        plot_lowering(inquiry)


def _run_again(inquiry: Inquiry, finding: Finding) -> bool:
    """Whether the device repeats itself."""
    trial, runs = inquiry.subject.trial, 0
    while runs == 0 or (runs < _RERUNS and inquiry.time_used < _TIME_FOR_RERUNS):
        execution, runs = inquiry.on_device(trial.segment, trial.inputs), runs + 1
        is_right = _is_right(inquiry, finding, execution)
        if is_right or not _is_as_before(inquiry, execution):
            gave = "the right outputs" if is_right else "other wrong outputs"
            blame = f"device or its link, which is flaky (run {runs + 1} of the same program gave {gave})"
            inquiry.found(stage="device", flaky=True, blame=blame)
            return False
    inquiry.found(flaky=False)
    inquiry.note(f"steady: the device gave the same outputs in {runs + 1} runs")
    return True


def _ask_witness(inquiry: Inquiry, finding: Finding) -> None:
    """hilt's model of the NPU runs the same command stream."""
    if (witness := inquiry.engine.witness()) is None:
        return
    trial = inquiry.subject.trial
    inquiry.require_time()
    try:
        execution = witness.run(trial.segment, trial.inputs)
    except Exception as error:  # the layer is worth finding all the same
        inquiry.note(f"hilt's Ethos-U model could not run the stream: {first_line(error)}")
        return
    if _is_right(inquiry, finding, execution):
        blame = "device (hilt's Ethos-U model gets the right outputs from the same command stream)"
        inquiry.found(stage="device", blame=blame)
    elif not _is_as_before(inquiry, execution):
        inquiry.note("hilt's Ethos-U model gets other wrong outputs from the same command stream")
    elif not inquiry.engine.runs_npu_model:
        reason = "hilt's Ethos-U model gets the device's outputs from the same command stream"
        if finding.comparison == "given":
            inquiry.found(stage="expected", blame=f"the expected outputs, or the compiled model ({reason})")
        else:
            inquiry.found(stage="compiler", blame=f"compiler ({reason})")


def _is_right(inquiry: Inquiry, finding: Finding, execution: Execution) -> bool:
    """Whether this run passes the comparison that the first one failed."""
    verdict = judge_device if finding.comparison in ("written", "device", "silicon") else judge
    return verdict(inquiry.subject.trial.evidence.with_execution(execution), inquiry.tolerance) is None


def _is_as_before(inquiry: Inquiry, execution: Execution) -> bool:
    """Floats may differ by rounding, as a GPU need not add in the same order twice."""
    first = inquiry.subject.trial.evidence
    again = replace(
        first.for_ports(first.ports),
        device=execution.outputs,
        reference=Expected("", first.device),
        sizes=first.sizes,
    )
    return judge_device(again, Tolerance(max_steps=0)) is None
