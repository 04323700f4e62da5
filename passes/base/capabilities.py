"""What a target can run. Targets declare it; passes decompose or refuse the rest."""

from dataclasses import dataclass
from typing import Literal

_LEVEL_8K = 8192
_BOOLEAN_OPS = frozenset(
    {"EQUAL", "GREATER", "GREATER_EQUAL", "REDUCE_ALL", "REDUCE_ANY", "SELECT"}
    | {"LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "LOGICAL_XOR"}
)

Precision = Literal["fp32", "tf32", "fp16", "bf16"]

ROUNDING_NOISE: dict[Precision, float] = {"fp32": 1e-6, "tf32": 1e-3, "fp16": 1e-3, "bf16": 8e-3}
"""Stands in for rounding, relative to each value. It is several times as large, so that few runs will do."""


@dataclass(frozen=True)
class WindowLimits:
    """The largest convolutions and pools that a target takes as they are. The defaults are TOSA's own."""

    stride: int = _LEVEL_8K
    dilation: int = _LEVEL_8K
    padding: int = _LEVEL_8K
    reach: int = _LEVEL_8K
    """From a window's first tap to its last, along one axis."""

    spatial_axes: int = 3

    depth_multiplier: bool = True
    """Whether a depthwise convolution may have several outputs for each input channel."""

    transposed: bool = True
    """Whether to use TRANSPOSE_CONV2D, rather than one plain convolution for each phase of the stride."""


@dataclass(frozen=True)
class Capabilities:
    target: str
    """The target's name, for messages."""

    profile: Literal["int", "fp"]
    """The TOSA profile. For "int", float models are quantized."""

    missing_ops: frozenset[str] = frozenset()
    """TOSA operators of that profile that the target lacks, such as "GATHER"."""

    missing_forms: frozenset[str] = frozenset()
    """Uses of other operators that it lacks or gets wrong, such as "int16 MATMUL" or "narrowing CAST"."""

    windows: WindowLimits = WindowLimits()

    ops: str = "hilt.passes.emit.tosa.emulation:EmulatingOps"
    """The "module:Class" that emits its TOSA. A subclass can steer around the faults of a compiler."""

    format: Literal["tosa", "onnx"] = "tosa"
    """With "onnx", a target of the profile "fp" runs the graph after the float passes, and gets no TOSA."""

    other_formats: frozenset[str] = frozenset()
    """Those that it runs as they are, beside the one that models are lowered to."""

    precision: Precision = "fp32"
    """What it computes float32 tensors in. Default tolerances follow this."""

    resizes: bool = False
    """Whether an integer target gets RESIZE where that serves, in place of copies and layers."""

    def runs(self, name: str) -> bool:
        """Whether it takes segments of that format."""
        return name == self.format or name in self.other_formats

    @property
    def takes_tosa(self) -> bool:
        return self.format == "tosa"

    @property
    def has_booleans(self) -> bool:
        return not _BOOLEAN_OPS & self.missing_ops

    def lacks(self, op: str) -> bool:
        """Without one operator on booleans they are held in bytes, which the others do not take."""
        return op in self.missing_ops or (op in _BOOLEAN_OPS and not self.has_booleans)
