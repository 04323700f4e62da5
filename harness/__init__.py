"""The public interface. The plugin loads this file, so names that need NumPy import on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError, UnsupportedModel
from hilt.targets.errors import DeviceError

from .errors import Mismatch, WeakCheckWarning
from .tolerance import Tolerance

__all__ = [
    "ConfigError",
    "DeviceError",
    "Mismatch",
    "Result",
    "Target",
    "Tolerance",
    "UnsupportedModel",
    "WeakCheckWarning",
    "connect",
]

if TYPE_CHECKING:
    from .target import Result, Target, connect
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module(".target", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
