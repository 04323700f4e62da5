"""What a check adds for a model that is deployed as it is, whose reference may be inexact, or wrong."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array
from hilt.targets.formats import format_of
from hilt.targets.formats.reference import Reference
from hilt.targets.formats.state import StateTracker

from ..text import counted
from ..tolerance import Tolerance
from .device import Device
from .differences import steps_between
from .run import Answer, Run
from .verdict import OF_DEVICE, Verdict

_NEARER = 3
"""The device must be this many times as near to the second reference as the first is."""


def with_output_sizes(run: Run) -> Run:
    """For expected outputs in real numbers. Only a whole output has a calibrated range: its scale's."""
    if not (
        (run.expected or run.original)
        and run.segment
        and (parts := format_of(run.segment).part_numbers(run.segment))
    ):
        return run
    ranges = [
        np.full(port.shape, port.quantization.scale * (256**port.device_dtype.itemsize - 1))
        if port.quantization and (numbers is None or numbers.min() == numbers.max())
        else None
        for port, numbers in zip(run.ports, parts, strict=True)
    ]
    return run.with_sizes(parts=parts, calibrated_range=ranges)


def with_second_reference(run: Run, second: Reference, states: StateTracker, tolerance: Tolerance) -> Run:
    """If the device differs from its reference: the run with the reference that is to be believed."""
    first = run.reference
    if not (first and run.segment and isinstance(Verdict(run, tolerance, OF_DEVICE).failed, Device)):
        return run
    try:
        outputs = states.expected(second, run.segment, run.inputs)
    except ToolError:
        return run
    apart, near = _steps(first.outputs, outputs), _steps(run.outputs, outputs)
    if apart <= run.allowed_steps:
        return run
    if near <= (allowed := min(second.allowed_steps, apart // _NEARER)):
        caveat = f"{first.name} is {apart} steps from it, so there is no exact reference for this model"
        return replace(run, reference=Answer(second.name, outputs, caveat), allowed_steps=allowed)
    caveat = f"{second.name} are {apart} steps from {first.name}, and {counted(near, 'step')} from the device"
    return replace(run, reference=replace(first, caveat=caveat))


def _steps(first: Sequence[Array], second: Sequence[Array]) -> int:
    pairs = (pair for pair in zip(first, second, strict=True) if pair[0].dtype.kind in "iu")
    return max((int(steps_between(*pair).max(initial=0)) for pair in pairs), default=0)
