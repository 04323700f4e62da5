"""Why certain conformance tests give no right result on an Ethos-U, though Vela accepts them.

A cause is for one version of Vela, for tests that it names by operator and attributes, and for one symptom.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hilt.passes.base.program import Array

from ..versions import versions

VELA = "5.2.0"

_RIGHT_ROWS = 8
"""Well inside the first block, which has 32 on the U55-128."""

_WRITES_CONSTANTS = "it writes to region 0, which is read-only"
_AMONG_CONSTANTS = (
    "and puts the tensors that it makes among the constants, which are in read-only memory. With writable "
    "constants the result is exact."
)


@dataclass(frozen=True)
class Cause:
    tests: str
    """A pattern for the whole name, in which Arm's generator spells out shape, types and attributes."""

    text: str


@dataclass(frozen=True)
class WrongResult(Cause):
    fits: Callable[[Array, Array], bool]
    """Of the actual and the expected output."""


@dataclass(frozen=True)
class BadStream(Cause):
    fault: str
    """How hilt's NPU model refuses it."""


def _is_rounded_up(actual: Array, expected: Array) -> bool:
    return bool(np.isin(actual.astype(np.int64) - expected, (0, 1)).all())


def _is_saturated(actual: Array, expected: Array) -> bool:
    limits = np.iinfo(actual.dtype)
    return bool(np.isin(actual[actual != expected], (limits.min, limits.max)).all())


def _starts_right(actual: Array, expected: Array) -> bool:
    return np.array_equal(actual[:, :_RIGHT_ROWS], expected[:, :_RIGHT_ROWS])


CAUSES: dict[str, Cause] = {
    "shift-rounds": WrongResult(
        r"arithmetic_right_shift_[\dx]+_i32_roundFalse\w*",
        f"Vela {VELA} selects a rounding mode for a shift that should truncate, so values come out one too "
        "high. Its SUPPORTED_OPS.md allows only round=true, but it does not refuse the graph.",
        _is_rounded_up,
    ),
    "cast-saturates": WrongResult(
        r"cast_[\dx]+_(i16_outi8|i32_outi8|i32_outi16)(_\w+)?",
        f"Vela {VELA} makes a narrowing CAST an addition that is clamped to the output's range, so values "
        "that do not fit saturate where TOSA wraps them.",
        _is_saturated,
    ),
    "upscaled-blocks-misplaced": WrongResult(
        r"transpose_conv2d_\dx\d_\d+x65536x\d+x\d+_i8xi8_acci32_st2[12]_[\w-]+",
        f"Vela {VELA} splits an output of more than 65,536 rows into blocks, and moves on in the input by "
        "each block's output rows. At stride 2 that is twice too far, so only the first block is right.",
        _starts_right,
    ),
    "reverse-pools-int32": BadStream(
        r"reverse_[\dx]+_i32_axis\d\w*",
        f"Vela {VELA} copies int32 data with a pooling operation, which takes only 8 or 16 bits. Its "
        "SUPPORTED_OPS.md rules out an int32 REVERSE, but it does not refuse the graph.",
        "the NPU cannot pool 32-bit data",
    ),
    "transpose-writes-constants": BadStream(
        r"transpose_[\dx]+_(b|i8|i16|i32)_perm\d\w*",
        f"Vela {VELA} transposes a constant in several steps, {_AMONG_CONSTANTS}",
        _WRITES_CONSTANTS,
    ),
    "convolution-writes-constants": BadStream(
        r"conv2d_\dx\d_[\dx]+_i8xi8_\w+",
        f"Vela {VELA} copies the constant operands of a convolution whose weights or bias are inputs, "
        f"{_AMONG_CONSTANTS}",
        _WRITES_CONSTANTS,
    ),
    "reduction-writes-constants": BadStream(
        r"reduce_(all|any|max|min)_(\d+x)*655\d\d(x\d+)*_(b|i8)_axis\d\w*",
        f"Vela {VELA} reduces a constant in blocks along an axis above 65,536, {_AMONG_CONSTANTS}",
        _WRITES_CONSTANTS,
    ),
}


def cause_of_wrong_result(test: str, actual: Array, expected: Array) -> str | None:
    for name, cause in _named(test).items():
        if isinstance(cause, WrongResult) and cause.fits(actual, expected):
            return name
    return None


def bad_stream_causes(test: str) -> dict[str, BadStream]:
    return {name: cause for name, cause in _named(test).items() if isinstance(cause, BadStream)}


def _named(test: str) -> dict[str, Cause]:
    if versions()["ethos-u-vela"] != VELA:
        return {}
    return {name: cause for name, cause in CAUSES.items() if re.fullmatch(cause.tests, test)}
