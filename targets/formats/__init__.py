"""A record for each deployable format. Nothing outside a format's own record tests its name."""

from pkgutil import resolve_name

from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Segment

from .format import Format

FORMATS = {
    "tosa": "tosa.format:TOSA",
    "tflite": "tflite.format:TFLITE",
    "vela": "tflite.format:VELA",
    "pte": "executorch:PTE",
    "ethosu": "executorch:DELEGATE",
    "onnx": "onnx:ONNX",
}
"""By name, each record's place here. It is imported when its format comes up."""


def format_of(segment: Segment) -> Format:
    if segment.format not in FORMATS:
        raise InputError(f"hilt knows no format '{segment.format}', only {', '.join(FORMATS)}; upgrade hilt")
    found: Format = resolve_name(f"{__name__}.{FORMATS[segment.format]}")
    return found
