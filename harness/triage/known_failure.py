"""Whether an error is the failure that a test is known to have. Imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass

from hilt.passes.base.errors import ConfigError, LoweringError, UnsupportedModel

from ..errors import Mismatch, failure_of
from ..text import did_you_mean
from .diagnosis import STAGES

_PART_OF = {
    **dict.fromkeys(("import", "pass", "quantization", "emission", "rounding"), "lowering"),
    **dict.fromkeys(("compiler", "device"), "compiler-or-device"),
}


def stages_if_unknown(stage: str) -> list[str] | None:
    """All that there are, unless `stage` is one. Only a pass's name makes the passes load."""
    if stage in STAGES:
        return None
    from hilt.passes.pipeline import passes

    stages = [*STAGES, *(each.name for each in passes())]
    return None if stage in stages else stages


def refuse_misspelt(stage: str, is_users: Callable[[str], bool]) -> None:
    """Any other name may be that of a user's pass, which only the test's run shows."""
    if (
        (stages := stages_if_unknown(stage))
        and (close := did_you_mean(stage, stages))
        and not is_users(stage)
    ):
        raise ConfigError(
            f"unknown stage '{stage}'{close}\n  stages: {', '.join(stages)}, or a pass of yours"
        )


@dataclass(frozen=True)
class KnownFailure:
    targets: tuple[str, ...]
    """Empty for all."""

    stage: str
    reason: str

    def covers(self, found: str) -> bool:
        return _is_within(found.lower(), self.stage)

    def may_be(self, found: str) -> bool:
        """Whether triage stopped short of this stage, without ruling it out. It finds every user's pass."""
        return _is_within(self.stage, found) and not stages_if_unknown(self.stage)


def stage_of(error: BaseException) -> str | None:
    """As finely as it is known. None for an error that cannot be a known failure, such as the lab's."""
    if isinstance(error, UnsupportedModel):
        return "unsupported"
    if isinstance(error, LoweringError):
        return error.user_pass
    if not isinstance(error, Mismatch):
        return None
    if not (failure := failure_of(error)):
        return "compiler-or-device"  # an output that `run` found unwritten
    found = failure.diagnosis
    return found.pass_name if found.stage == "pass" and found.pass_name else found.stage


def _is_within(fine: str, coarse: str) -> bool:
    whole = _PART_OF.get(fine) if fine in STAGES else "pass"
    return fine == coarse or (whole is not None and _is_within(whole, coarse))
