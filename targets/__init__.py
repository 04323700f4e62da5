"""Segment and arrays in, arrays out. A package that adds a platform needs only the names here.

The plugin loads this file, so they import on first use.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

_HOMES = {
    "Array": "hilt.passes.base.program",
    "Artifact": "hilt.targets.engine",
    "Capabilities": "hilt.passes.base.capabilities",
    "ConfigError": "hilt.passes.base.errors",
    "Connections": "hilt.targets.engine",
    "Cost": "hilt.targets.engine",
    "DeviceError": "hilt.targets.errors",
    "DeviceSpec": "hilt.targets.engine",
    "Engine": "hilt.targets.engine",
    "Entry": "hilt.targets.lab.entries",
    "Execution": "hilt.targets.engine",
    "Fidelity": "hilt.targets.engine",
    "Platform": "hilt.targets.platform",
    "Refusal": "hilt.passes.base.errors",
    "Segment": "hilt.passes.base.program",
    "SharedEntry": "hilt.targets.lab.entries",
    "UnsupportedModel": "hilt.passes.base.errors",
    "run_tosa": "hilt.targets.formats.tosa.reference",
}
__all__ = [
    "Array",
    "Artifact",
    "Capabilities",
    "ConfigError",
    "Connections",
    "Cost",
    "DeviceError",
    "DeviceSpec",
    "Engine",
    "Entry",
    "Execution",
    "Fidelity",
    "Platform",
    "Refusal",
    "Segment",
    "SharedEntry",
    "UnsupportedModel",
    "run_tosa",
]

if TYPE_CHECKING:
    from hilt.passes.base.capabilities import Capabilities
    from hilt.passes.base.errors import ConfigError, Refusal, UnsupportedModel
    from hilt.passes.base.program import Array, Segment

    from .engine import Artifact, Connections, Cost, DeviceSpec, Engine, Execution, Fidelity
    from .errors import DeviceError
    from .formats.tosa.reference import run_tosa
    from .lab.entries import Entry, SharedEntry
    from .platform import Platform
else:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return resolve_name(f"{_HOMES[name]}:{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
