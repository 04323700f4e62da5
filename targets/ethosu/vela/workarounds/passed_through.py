"""Vela refuses a TOSA graph with an output that is also an input, so such an output gets a copy."""

from hilt.passes.base.program import Segment
from hilt.targets.formats import format_of

VELA_VERSIONS = ("5.2.0",)


def copied(segment: Segment) -> bytes:
    return format_of(segment).with_outputs_copied(segment.data)
