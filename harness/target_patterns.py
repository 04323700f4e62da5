"""The names by which a marker chooses targets. The plugin loads this file, so it imports nothing heavy."""

from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

from hilt.passes.base.errors import ConfigError
from hilt.targets.engine import DeviceSpec
from hilt.targets.platform import Platform
from hilt.targets.platforms import platforms, why_unusable

from .text import did_you_mean

_FAMILIES = ("corstone", "tosa")


def matches(pattern: str, device: DeviceSpec) -> bool:
    """`device` is one device, not a pool."""
    pattern = pattern.strip().lower()
    is_named = bool(device.device) and fnmatchcase(device.device.lower(), pattern)
    return is_named or _matches(pattern, device.platform, device.engine)


def require_known(pattern: str, lab_devices: Callable[[], Collection[str]]) -> None:
    """Raise a ConfigError for a pattern that no target could match."""
    wanted = pattern.strip().lower()
    if any(_matches(wanted, each, engine) for each in platforms().values() for engine in each.engines):
        return
    devices = lab_devices()
    if why_unusable(wanted.partition(":")[0]) or any(fnmatchcase(name.lower(), wanted) for name in devices):
        return
    engines = [f"{name}:{engine}" for name, each in platforms().items() for engine in each.engine_names]
    suggestion = did_you_mean(wanted, engines if ":" in wanted else [*platforms(), *_FAMILIES, *devices])
    raise ConfigError(
        f"unknown target '{pattern}'{suggestion}\n"
        f"  platforms, each with an optional :ENGINE: {', '.join([*_FAMILIES, *platforms()])}\n"
        f"  devices: {', '.join(devices) or 'none, as there is no lab file (see --hilt-lab)'}"
    )


def _matches(pattern: str, platform: Platform, engine: str) -> bool:
    name, colon, wanted_engine = pattern.partition(":")
    if colon and not (engine and fnmatchcase(engine, wanted_engine)):
        return False
    name = f"{name}-*" if name in _FAMILIES else name
    return any(
        fnmatchcase(alias, name)
        for alias, each in platforms().items()
        if each.canonical_name == platform.canonical_name
    )
