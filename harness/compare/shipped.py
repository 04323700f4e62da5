"""What a check adds for a model that is deployed as it is, whose reference may be inexact, or wrong."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array, Segment
from hilt.targets.formats.state import History
from hilt.targets.formats.tflite.reference import LITERT, TFLITE_MICRO, Reference

from ..text import counted
from ..tolerance import Tolerance
from . import judge_device
from .differences import steps_between
from .run import Evidence, Expected

_NEARER = 3
"""The device must be this many times as near to the second reference as the first is."""


def with_output_sizes(evidence: Evidence, segment: Segment) -> Evidence:
    """For expected outputs in real numbers. Only a whole output has a calibrated range: its scale's."""
    if segment.format not in ("tflite", "vela") or not evidence.given:
        return evidence
    from hilt.passes.frontends.tflite.output_parts import part_numbers

    parts = part_numbers(segment.data)
    ranges = [
        np.full(port.shape, port.quantization.scale * (256**port.device_dtype.itemsize - 1))
        if port.quantization and (numbers is None or numbers.min() == numbers.max())
        else None
        for port, numbers in zip(evidence.ports, parts, strict=True)
    ]
    return evidence.with_sizes(parts=parts, calibrated_range=ranges)


def ask_litert(
    evidence: Evidence, history: History, segment: Segment, inputs: Sequence[Array], tolerance: Tolerance
) -> tuple[Evidence, Reference]:
    """If the device differs from TFLite Micro: the evidence with the reference that is to be believed."""
    first, finding = evidence.reference, judge_device(evidence, tolerance)
    if not (first and finding and finding.comparison == "device" and find_spec("ai_edge_litert")):
        return evidence, TFLITE_MICRO
    try:
        outputs = history.expected(LITERT, segment, inputs)
    except ToolError:
        return evidence, TFLITE_MICRO
    apart, near = _steps(first.outputs, outputs), _steps(evidence.device, outputs)
    if apart <= TFLITE_MICRO.allowed_steps:
        return evidence, TFLITE_MICRO
    if near <= (allowed := min(LITERT.allowed_steps, apart // _NEARER)):
        caveat = f"{first.name} is {apart} steps from it, so there is no exact reference for this model"
        return replace(
            evidence, reference=Expected(LITERT.name, outputs, caveat), allowed_steps=allowed
        ), LITERT
    caveat = f"{LITERT.name} are {apart} steps from {first.name}, and {counted(near, 'step')} from the device"
    return replace(evidence, reference=replace(first, caveat=caveat)), TFLITE_MICRO


def _steps(first: Sequence[Array], second: Sequence[Array]) -> int:
    pairs = (pair for pair in zip(first, second, strict=True) if pair[0].dtype.kind in "iu")
    return max((int(steps_between(*pair).max(initial=0)) for pair in pairs), default=0)
