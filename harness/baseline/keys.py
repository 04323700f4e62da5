"""The names under which figures are filed. None depends on how the user spelt the target."""

from hilt.targets.engine import DeviceSpec

from ..node_ids import without_target

_COMPILER = ("system_config", "memory_mode", "sram_bytes", "compiler_flags")
_SETTINGS = (*_COMPILER, "runner", "count_cycles", "profile", "precision", "tf32", "provider")
"""The keys of a lab device that change its figures, as its provider's options may too."""


def engine_key(device: DeviceSpec) -> str:
    """PLATFORM:ENGINE, then any settings that are not the default. Devices of one kind share it."""
    platform = device.platform.canonical_name
    keys = device.entry.model_dump(exclude_defaults=True) if device.entry else {}
    name = f"{platform}:{device.engine}" if device.engine else platform
    settings = [
        (key, ",".join(x) if isinstance(x := keys[key], list) else x) for key in _SETTINGS if key in keys
    ]
    settings += sorted(keys.get("provider_options", {}).items())
    return " ".join([name, *(f"{key}={value}" for key, value in settings)])


def name_key(name: str, target: str) -> str:
    """A test has one name on every target."""
    return next(without_target(name, target), name)
