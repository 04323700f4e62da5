"""Whether an error is the failure that a test is known to have. Imports nothing heavy."""

from dataclasses import dataclass
from typing import get_args

from hilt.passes.base.errors import ConfigError, UnsupportedModel

from ..errors import Mismatch, failure_of
from ..text import did_you_mean
from .diagnosis import Stage

PASSES = (
    "canonicalise",
    "expand_qlinear",
    "fuse_rms_norm",
    "fold_quantized_constants",
    "decompose",
    "narrow_floats",
    "fold_affine",
    "fold_padding",
    "split_phases",
    "convert_layout",
    "sink_transposes",
    "saturate_masks",
    "quantize",
)
"""Users' markers name these, and are read before the passes load. A test holds the list to the pipeline."""

STAGES = (*get_args(Stage), "unsupported", *PASSES)

_PART_OF = {
    **dict.fromkeys(PASSES, "pass"),
    **dict.fromkeys(("import", "pass", "quantization", "emission", "rounding"), "lowering"),
    **dict.fromkeys(("compiler", "device"), "compiler-or-device"),
}


@dataclass(frozen=True)
class KnownFailure:
    targets: tuple[str, ...]
    """Empty for all."""

    stage: str
    reason: str

    def __post_init__(self) -> None:
        if self.stage not in STAGES:
            suggestion = did_you_mean(self.stage, STAGES)
            raise ConfigError(f"unknown stage '{self.stage}'{suggestion}\n  stages: {', '.join(STAGES)}")

    def covers(self, found: str) -> bool:
        return _is_within(found, self.stage)

    def may_be(self, found: str) -> bool:
        """Whether triage stopped short of this stage, without ruling it out."""
        return _is_within(self.stage, found)


def stage_of(error: BaseException) -> str | None:
    """As finely as it is known. None for an error that cannot be a known failure, such as the lab's."""
    if isinstance(error, UnsupportedModel):
        return "unsupported"
    if not isinstance(error, Mismatch):
        return None
    if not (failure := failure_of(error)):
        return "compiler-or-device"  # an output that `run` found unwritten
    found = failure.diagnosis
    return found.pass_name if found.stage == "pass" and found.pass_name in PASSES else found.stage


def _is_within(fine: str, coarse: str) -> bool:
    return fine == coarse or (fine in _PART_OF and _is_within(_PART_OF[fine], coarse))
