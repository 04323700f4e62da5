"""A file in several segments that fails as a whole: which is the first to differ, and who answers for it?"""

from collections.abc import Mapping
from itertools import filterfalse

import numpy as np

from hilt.passes.base.program import Array, Program, Segment
from hilt.targets.formats import format_of

from ..compare.accuracy import DEFAULT_MIN_SQNR_DB
from ..compare.comparison import Comparison
from ..compare.differences import closeness_db, steps_between
from ..compare.run import NPU_MODEL, Run
from .device import examine_device
from .diagnosis import Layer
from .inquiry import Inquiry
from .matching import Matcher, rounding_db


def examine_parts(inquiry: Inquiry, failed: Comparison) -> None:
    run = failed.run
    assert run.program is not None
    spoiler, some = _first_to_overwrite(run.program, run.tensors), run.program.segments[0]
    if first := spoiler or _first_differing(run):
        inquiry.note(
            f"first differing segment: {first.title}, on the {'device' if first.on_device else 'CPU'}"
        )
        if origin := next(filter(None, first.origins), None):
            inquiry.found(layer=Layer(*origin))
    if spoiler:
        inquiry.note("it overwrites a tensor that waits in the arena for a later operator")
    is_cpus = first and not first.on_device and (spoiler or failed.answer is run.reference)
    if fault := format_of(some).known_fault(some):
        inquiry.found(stage="compiler", blame=f"compiler ({fault})")
    elif inquiry.diagnosis.stage != "compiler-or-device":
        return
    elif is_cpus:
        reason = "the kernel is TFLite Micro's own, so it is in the wrong order or place"
        inquiry.found(stage="compiler", blame=f"compiler ({reason})")
    elif all(each.silicon for each in run.segments):
        cleared = f"each segment gave what {NPU_MODEL} gives"
        if failed.answer is run.expected and not spoiler:
            inquiry.found(stage="expected", blame=f"the expected outputs, or the compiled model ({cleared})")
        else:
            inquiry.found(stage="compiler", blame=f"compiler ({cleared})")
    else:
        examine_device(inquiry, failed)


def _first_to_overwrite(program: Program, tensors: Mapping[int, Array]) -> Segment | None:
    pairs = program.passed_through.items()
    spoilt = {after for after, before in pairs if tensors[after].tobytes() != tensors[before].tobytes()}
    return next((each for each in program.segments if not spoilt.isdisjoint(each.writes)), None)


def _first_differing(run: Run) -> Segment | None:
    """A tensor that the source does not have by name is looked for by its values."""
    assert run.program is not None
    assert run.segment is not None
    named, form = [each for each in run.program.segments if each.title], format_of(run.segment)
    if len(named) == 1:
        return None
    if not form.is_compiled:
        known = form.intermediates(run.segment, [*run.earlier, run.inputs])
    elif not (known := run.intermediates() if run.intermediates else {}):
        return None
    matcher, real = Matcher([*known.values(), *run.inputs]), _real_values(run)
    least_db = DEFAULT_MIN_SQNR_DB if form.steps_from_source else rounding_db(np.dtype(np.float32))

    def is_right(number: int, name: str) -> bool:
        stored = run.tensors[number]
        found = (
            known[name] if name in known and known[name].shape == stored.shape else matcher.closest(stored)
        )
        if stored.dtype.kind in "iu" and found is not None and found.dtype == stored.dtype:
            return bool(steps_between(stored, found).max() <= (form.steps_from_source and run.allowed_steps))
        values = real.get(number, stored)
        found = matcher.closest(values) if values.dtype.kind == "f" else None
        return found is None or closeness_db(values, found) >= least_db

    def holds(segment: Segment) -> bool:
        """It has the name of its first output."""
        name, _ = next(filter(None, segment.origins), ("", ""))
        return all(is_right(number, "" if index else name) for index, number in enumerate(segment.writes))

    return next(filterfalse(holds, named), None)


def _real_values(run: Run) -> Mapping[int, Array]:
    """Of the quantized tensors that a later step or a port dequantizes."""
    assert run.program is not None
    found = {
        number: port.quantization.dequantize(run.tensors[number])
        for port, number in zip(run.ports, run.program.output_tensors, strict=True)
        if port.quantization
    }
    for segment in (each for each in reversed(run.program.segments) if not each.title):  # which only convert
        (before,), (after,) = segment.reads, segment.writes
        if (values := found.get(after, run.tensors[after])).dtype.kind == "f":
            found[before] = values
    return found
