"""The TOSA operators that Vela cannot place on an NPU in any form, and the windows that it can.

All of it is true of Vela 5.2.0.
"""

from hilt.passes.base.capabilities import Capabilities, WindowLimits

from ..npu import Npu

_OPS = "hilt.targets.ethosu.vela.workarounds.by_npu"
_FILES = frozenset({"tflite", "vela", "ethosu"})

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

# Vela refuses these or miscompiles them. Its ARGMAX is for short last axes only.
MISSING_FORMS_BEFORE_U85 = frozenset(
    {
        "int8 ARGMAX",
        "int16 ARGMAX",
        "int16 MATMUL",
        "int32 REDUCE_MAX",
        "int8 REDUCE_MIN",
        "int16 REDUCE_MIN",
        "int32 REDUCE_MIN",
        "narrowing CAST",
        "truncating ARITHMETIC_RIGHT_SHIFT",
    }
)

# For the U85, Vela takes more, and splits it into steps that lose their padding or their accumulators.
WINDOWS = WindowLimits(
    stride=3,
    padding=127,
    spatial_axes=2,
    depth_multiplier=False,
    # Before the U85, Vela takes only int8 at strides of 1 and 2, miscompiles that after a SLICE, and puts
    # it at several times the cycles of the phases. For the U85 it refuses some paddings.
    transposed=False,
)


def capabilities_of(npu: Npu, target: str) -> Capabilities:
    if npu.family == "u85":
        return Capabilities(
            target,
            "int",
            frozenset({"CUSTOM"}),
            windows=WINDOWS,
            resizes=True,
            ops=f"{_OPS}:U85Ops",
            other_formats=_FILES,
        )
    return Capabilities(
        target,
        "int",
        MISSING_BEFORE_U85,
        MISSING_FORMS_BEFORE_U85,
        WINDOWS,
        ops=f"{_OPS}:OpsBeforeU85",
        other_formats=_FILES,
    )
