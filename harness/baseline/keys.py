"""The names under which figures are filed. None depends on how the user spelt the target."""

import re

from hilt.targets.platforms import PLATFORMS
from hilt.targets.registry import TargetSpec

_SETTINGS = ("system_config", "memory_mode", "count_cycles", "precision", "provider")
"""The keys of a lab device that change its figures."""


def engine_key(device: TargetSpec) -> str:
    """PLATFORM:ENGINE, then any settings that are not the default. Devices of one kind share it."""
    platform = next(name for name, each in PLATFORMS.items() if each.is_like(device.platform))
    keys = device.entry.model_dump(exclude_defaults=True) if device.entry else {}
    name = f"{platform}:{device.engine}" if device.engine else platform
    return " ".join([name, *(f"{key}={keys[key]}" for key in _SETTINGS if key in keys)])


def without_target(name: str, given: str) -> str:
    """Gives test_op[relu] for test_op[tosa-int-relu], so that a test has one name on every target."""
    escaped = given.encode("unicode_escape").decode()  # as pytest writes it in an id
    target = f"(?:{re.escape(given)}|{re.escape(escaped)})"
    forms = rf"\[{target}\]$|(?<=\[){target}-|-{target}(?=-.*\]$|\]$)"
    return re.sub(forms, "", name, count=1)
