"""The TOSA operators that Vela cannot place on an NPU in any form, and the windows that it can."""

from hilt.passes.capabilities import Capabilities, WindowLimits

from .npu import Npu

MISSING_BEFORE_U85 = frozenset(
    {
        "BITWISE_AND",
        "BITWISE_NOT",
        "BITWISE_OR",
        "BITWISE_XOR",
        "COND_IF",
        "CUSTOM",
        "EQUAL",
        "GATHER",
        "GREATER",
        "GREATER_EQUAL",
        "INTDIV",
        "LOGICAL_AND",
        "LOGICAL_NOT",
        "LOGICAL_OR",
        "LOGICAL_RIGHT_SHIFT",
        "LOGICAL_XOR",
        "REDUCE_ALL",
        "REDUCE_ANY",
        "SCATTER",
        "SELECT",
        "WHILE_LOOP",
    }
)

WINDOWS_BEFORE_U85 = WindowLimits(stride=3, padding=127, upscaling=2, transposes_int16=False)


def capabilities_of(npu: Npu, target: str) -> Capabilities:
    missing = frozenset({"CUSTOM"}) if npu.family == "u85" else MISSING_BEFORE_U85
    windows = WindowLimits() if npu.family == "u85" else WINDOWS_BEFORE_U85
    return Capabilities(target=target, profile="int", missing_ops=missing, windows=windows)
