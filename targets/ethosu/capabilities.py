"""The TOSA operators that Vela cannot place on an NPU in any form."""

from hilt.passes.capabilities import Capabilities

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


def capabilities_of(npu: Npu, target: str) -> Capabilities:
    missing = frozenset({"CUSTOM"}) if npu.family == "u85" else MISSING_BEFORE_U85
    return Capabilities(target=target, profile="int", missing_ops=missing)
