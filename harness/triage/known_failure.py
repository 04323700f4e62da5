"""Whether an error is the failure that a test is known to have. Imports nothing heavy."""

from dataclasses import dataclass
from typing import get_args

from hilt.passes.base.errors import ConfigError, UnsupportedModel

from ..errors import Mismatch, failure_of
from ..text import did_you_mean
from .diagnosis import Stage

_STAGES = (*get_args(Stage), "unsupported")
_PART_OF = {
    **dict.fromkeys(("import", "pass", "quantization", "emission", "rounding"), "lowering"),
    **dict.fromkeys(("compiler", "device"), "compiler-or-device"),
}


def stages_if_unknown(stage: str) -> list[str] | None:
    """All that there are, unless `stage` is one. Only a pass's name makes the passes load."""
    if stage in _STAGES:
        return None
    from hilt.passes.pipeline import passes

    stages = [*_STAGES, *(each.name for each in passes())]
    return None if stage in stages else stages


@dataclass(frozen=True)
class KnownFailure:
    targets: tuple[str, ...]
    """Empty for all."""

    stage: str
    reason: str

    def __post_init__(self) -> None:
        if stages := stages_if_unknown(self.stage):
            suggestion = did_you_mean(self.stage, stages)
            raise ConfigError(f"unknown stage '{self.stage}'{suggestion}\n  stages: {', '.join(stages)}")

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
    return found.pass_name if found.stage == "pass" and found.pass_name else found.stage


def _is_within(fine: str, coarse: str) -> bool:
    whole = _PART_OF.get(fine) if fine in _STAGES else "pass"
    return fine == coarse or (whole is not None and _is_within(whole, coarse))
