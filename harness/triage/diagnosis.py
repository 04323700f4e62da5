"""What triage found out about a mismatch. Plain data, as reports and bundles store it; no heavy imports."""

from dataclasses import dataclass
from typing import Literal, get_args

Stage = Literal[
    "import",
    "pass",
    "quantization",
    "emission",
    "rounding",
    "lowering",
    "compiler",
    "device",
    "compiler-or-device",
    "expected",
    "model",
]
"""Whose fault it is.

"rounding" is a float model that amplifies rounding errors. "lowering" is any of the five before it, and
"compiler-or-device" either of those two, where triage could not tell. "device" includes its link. "expected"
means that the device agrees with its references, and they do not with the outputs that the user gave.
"model" means that the model itself differs from the `source` that the user gave.
"""

STAGES = (*get_args(Stage), "unsupported")
"""Those that a known failure can name, beside the passes."""


@dataclass(frozen=True)
class Layer:
    """The nodes between two tensors that the device stores, in the source's words."""

    node: str
    op: str
    fused: tuple[str, ...] = ()
    """The other source nodes in it, such as the activation after a convolution, each as "name (op)"."""

    def __str__(self) -> str:
        return f"{self.node} ({self.op}){' with ' + ', '.join(self.fused) if self.fused else ''}"


@dataclass(frozen=True)
class LayerNoise:
    layer: Layer
    sqnr_db: float | None = None
    """Of its output in the lowered graph, against the float graph. None where that is not known."""

    lost_db: float | None = None
    """How much lower that is than at its inputs."""

    clipped: float = 0.0
    """The share of its values outside the calibrated range, where that is most of its rounding error."""

    device_sqnr_db: float | None = None
    """Of the device against its reference, where the graph was cut after this layer."""


@dataclass(frozen=True)
class ErrorPicture:
    """How the errors of the first failing output are spread. Its size does not grow with the output's."""

    output: str
    against: str
    unit: Literal["steps", "value"]
    edges: tuple[float, ...]
    counts: tuple[int, ...]
    """A histogram of device minus expected, with one edge more than counts. It omits NaN and infinities."""

    cells: tuple[tuple[float, ...], ...]
    """Rows of the largest absolute error in each block of the output; infinite for a one-sided NaN."""

    rows: str
    columns: str
    """What the map's axes stand for, such as "axis 2 (32)"."""


@dataclass(frozen=True)
class Diagnosis:
    """Any of its ratios may be infinite."""

    stage: Stage
    blame: str
    """The stage and the reason, as the message gives them."""

    pass_name: str | None = None
    flaky: bool | None = None
    """Whether the device gave other outputs when it ran again. None if it did not run again."""

    layer: Layer | None = None
    """The first that differs; for quantization, the one that costs most, or the first that clips."""

    notes: tuple[str, ...] = ()
    """Lines of the message between the differences and the blame."""

    layers: tuple[LayerNoise, ...] = ()
    """In the order in which they run. Empty where the model cannot be cut."""

    errors: ErrorPicture | None = None
    device_runs: int = 0
    """How often triage ran the device."""
