"""The TOSA operators whose shaders in Arm's emulation layer hold doubles, whatever their tensors' type."""

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Segment
from hilt.passes.base.worker import run_isolated

from .vulkan_device import FLOAT64

_OPERATORS = ("CLAMP", "FFT2D", "PAD")
_CURE = (
    "Choose another device, or install on its host a build of Arm's emulation layer "
    "that was made with --use-float-as-double."
)


def refuse_float64(segment: Segment, target: str, device: str) -> None:
    """For a device without that feature, on which such a shader's behaviour is undefined."""
    reason = f"Arm's shader for it needs {FLOAT64}, which the device ({device}) lacks"
    if found := run_isolated(_users, segment.data, tool="the TOSA serializer"):
        raise UnsupportedModel(target, [Refusal(op, node, reason) for op, node in found], _CURE)


def _users(tosa: bytes) -> list[tuple[str, str]]:
    """(operator, node). Runs in the worker."""
    from hilt.passes.frontends.tosa.file import TosaFile

    users = [(each.op, each.node) for each in TosaFile(tosa).operators if each.op in _OPERATORS]
    return list(dict.fromkeys(users))
