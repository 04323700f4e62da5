"""A device that disagrees with its reference: is it flaky, and is it the compiler's fault or its own?"""

from dataclasses import replace

from hilt.passes.frontends.files import first_line
from hilt.targets.formats import format_of

from ..compare.comparison import Comparison
from ..compare.device import Device
from ..compare.expected import Expectation
from ..compare.run import Answer, Run
from ..compare.verdict import OF_DEVICE, OF_MODEL, Verdict
from ..tolerance import Tolerance
from .bisect import find_layer
from .inquiry import Inquiry
from .noise import plot_lowering

_RERUNS = 5
_TIME_FOR_RERUNS = 0.1


def examine_device(inquiry: Inquiry, failed: Comparison) -> None:
    if format_of(inquiry.segment).has_state(inquiry.segment):
        inquiry.note("the model has state, which another run would change, so the device did not run again")
        return
    is_steady = _run_again(inquiry, failed)
    if is_steady:
        _ask_witness(inquiry, failed)
    if is_steady and inquiry.run.reference:
        find_layer(inquiry)
    if inquiry.run.lowering:
        plot_lowering(inquiry)


def _run_again(inquiry: Inquiry, failed: Comparison) -> bool:
    """Whether the device repeats itself."""
    runs = 0
    while runs == 0 or (runs < _RERUNS and inquiry.time_used < _TIME_FOR_RERUNS):
        again, runs = inquiry.run_again(), runs + 1
        is_right = _is_right(failed, again)
        if is_right or not _is_as_before(inquiry.run, again):
            gave = "the right outputs" if is_right else "other wrong outputs"
            blame = f"device or its link, which is flaky (run {runs + 1} of the same program gave {gave})"
            inquiry.found(stage="device", flaky=True, blame=blame)
            return False
    inquiry.found(flaky=False)
    inquiry.note(f"steady: the device gave the same outputs in {runs + 1} runs")
    return True


def _ask_witness(inquiry: Inquiry, failed: Comparison) -> None:
    """hilt's model of the NPU runs the same command stream."""
    if inquiry.run.segments or (witness := inquiry.session.engine.witness()) is None:
        return
    inquiry.require_time()
    try:
        again = inquiry.run.with_execution(witness.run(inquiry.segment, inquiry.run.inputs))
    except Exception as error:  # the layer is worth finding all the same
        inquiry.note(f"hilt's Ethos-U model could not run the stream: {first_line(error)}")
        return
    engine = inquiry.session.engine
    if _is_right(failed, again):
        who = f"the runner, with {engine.runtime}" if engine.runtime else "device"
        who += ", or its device" * bool(engine.runtime and not engine.runs_npu_model)
        blame = f"{who} (hilt's Ethos-U model gets the right outputs from the same command stream)"
        inquiry.found(stage="device", blame=blame)
    elif not _is_as_before(inquiry.run, again):
        inquiry.note("hilt's Ethos-U model gets other wrong outputs from the same command stream")
    elif engine.runs_npu_model and engine.runtime:
        inquiry.note("it is not the runner: hilt's Ethos-U model gets the same outputs without it")
        inquiry.found(blame="compiler, or hilt's Ethos-U model")
    elif not engine.runs_npu_model:
        reason = "hilt's Ethos-U model gets the device's outputs from the same command stream"
        if isinstance(failed, Expectation):
            inquiry.found(stage="expected", blame=f"the expected outputs, or the compiled model ({reason})")
        else:
            inquiry.found(stage="compiler", blame=f"compiler ({reason})")


def _is_right(failed: Comparison, again: Run) -> bool:
    """Whether this run passes the comparison that the first one failed."""
    return not Verdict(
        again, failed.tolerance, OF_DEVICE if isinstance(failed, OF_DEVICE) else OF_MODEL
    ).failed


def _is_as_before(first: Run, again: Run) -> bool:
    """Floats may differ by rounding, as a GPU need not add in the same order twice."""
    beside = replace(again, source=None)
    return Device(beside, Answer("", first.outputs), Tolerance(max_steps=0)).holds
