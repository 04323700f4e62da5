"""The public interface. The plugin loads this file, so names that need NumPy import on first use."""

from typing import TYPE_CHECKING

from hilt.passes.base.errors import (
    ConfigError,
    HiltError,
    InputError,
    LoweringError,
    ToolError,
    UnsupportedModel,
)
from hilt.passes.base.startup import load_heavy
from hilt.passes.user.placement import Pass
from hilt.targets.errors import DeviceError

from .errors import Mismatch, Regression, WeakCheckWarning
from .evaluate.score import Score
from .tolerance import Tolerance

__all__ = [
    "ConfigError",
    "Deployment",
    "DeviceError",
    "HiltError",
    "InputError",
    "LoweringError",
    "Mismatch",
    "Pass",
    "Regression",
    "Result",
    "Score",
    "Target",
    "Tolerance",
    "ToolError",
    "UnsupportedModel",
    "WeakCheckWarning",
    "connect",
]

if TYPE_CHECKING:
    from .deployment import Deployment
    from .result import Result
    from .target import Target, connect
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(load_heavy(f"{__name__}.target"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
