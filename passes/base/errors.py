"""Errors that a model or its set-up can cause. The plugin loads this file, so it imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass

from .printable import printable


class HiltError(Exception):
    """An error whose message says all that the user needs, so no traceback is shown for it."""

    def __str__(self) -> str:
        """It quotes names from models and logs from devices, and ends up in a terminal."""
        return printable(super().__str__())


class ConfigError(HiltError):
    """A wrong target, a wrong setting or a missing tool. The message gives the cure."""


class InputError(HiltError, ValueError):
    """A model file, an input or calibration data that cannot be used as given."""


class LoweringError(HiltError):
    """A pass broke on a valid model: a fault in hilt, unless the pass is the user's."""

    user_pass: str | None = None


class ToolError(HiltError):
    """A compiler or reference model crashed, hung or contradicted itself. The message has its log."""


class Refused(Exception):
    """Why a rule cannot handle the node at hand. Such reasons add up to an `UnsupportedModel`."""


@dataclass(frozen=True)
class Refusal:
    """One node that a target cannot run, in the source model's words."""

    op: str
    node: str
    reason: str


class UnsupportedModel(HiltError):
    """A valid model that the target cannot run."""

    def __init__(self, target: str, refusals: Sequence[Refusal], cure: str | None = None) -> None:
        super().__init__(target, tuple(refusals), cure)
        self.cure = cure or "Change or cut off these nodes, or choose another target."
        self.target = target
        self.refusals = tuple(refusals)

    def __str__(self) -> str:
        lines = [f"  {refusal.node} ({refusal.op}): {refusal.reason}" for refusal in self.refusals]
        return printable("\n".join([f"{self.target} cannot run this model", *lines, self.cure]))
