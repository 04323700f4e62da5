"""What Vela is asked for: the platform's defaults, then a lab device's keys, then those of `deploy`."""

import configparser
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import CompilerOptions

from ..npu import Npu
from ..platform import EthosUPlatform
from .flags import sets_arena_size, split_flags


@dataclass(frozen=True)
class VelaSettings:
    """All of it is in the cache's key."""

    system_config: str
    memory_mode: str
    """Section names of a configuration file. The flags may choose others."""

    platform_sram_bytes: int = 2 << 20
    ddr_bytes: int = 254 << 20
    sram_bytes: int | None = None
    """What the user allows, in place of the platform's."""

    flags: tuple[str, ...] = ()
    configs: tuple[str, ...] = ()
    """The text of each file that a `--config` named. Those are not among the flags."""

    fixes_arena_size: bool = False
    """Whether a flag gives `--arena-cache-size`, with no later `sram_bytes` to override it."""

    @property
    def sram_limit(self) -> int:
        return self.sram_bytes or self.platform_sram_bytes

    def with_options(self, options: CompilerOptions, npu: Npu) -> "VelaSettings":
        """The options take precedence. They may come from a bundle, so this opens no file that they name."""
        names, flags = split_flags(options.flags, npu)
        texts = dict(options.files)
        for name in (name for name in names if name not in texts):
            raise ConfigError(f"compiler_flags: the text of {name} is missing; deploy the model again")
        return replace(
            self,
            sram_bytes=options.sram_bytes or self.sram_bytes,
            flags=(*self.flags, *flags),
            configs=(*self.configs, *(texts[name] for name in names)),
            fixes_arena_size=sets_arena_size(flags) or (self.fixes_arena_size and not options.sram_bytes),
        )


_DEFAULTS = {
    "u55": VelaSettings("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": VelaSettings("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": VelaSettings("Ethos_U85_SYS_DRAM_Mid", "Shared_Sram"),
}


def default_settings(npu: Npu) -> VelaSettings:
    """The memory mode that Arm's driver assumes for the NPU, on Arm's usual system for it."""
    return _DEFAULTS[npu.family]


def device_settings(platform: EthosUPlatform, keys: Mapping[str, Any]) -> VelaSettings:
    """`keys` are those of a lab device, with None for each that is not set."""
    default = default_settings(platform.npu)
    settings = VelaSettings(
        keys.get("system_config") or default.system_config,
        keys.get("memory_mode") or default.memory_mode,
        platform.sram_bytes,
        platform.ddr_bytes,
    )
    flags, texts = keys.get("compiler_flags") or (), keys.get("compiler_files") or {}
    options = CompilerOptions(keys.get("sram_bytes"), tuple(flags), tuple(texts.items()))
    return settings.with_options(options, platform.npu)


@cache
def vela_ini() -> str:
    return (files("ethosu") / "config_files" / "Arm" / "vela.ini").read_text(encoding="utf-8")


@cache
def _parsed_vela_ini() -> configparser.ConfigParser:
    config = configparser.ConfigParser()
    config.read_string(vela_ini())
    return config


def settings_problem(npu: Npu, system_config: str | None, memory_mode: str | None) -> str | None:
    """What is wrong with a user's choice among the sections of `Arm/vela.ini`, as "key: reason"."""
    sections = [section.split(".", 1) for section in _parsed_vela_ini().sections()]
    systems = [name for kind, name in sections if kind == "System_Config" and npu.family.upper() in name]
    modes = [name for kind, name in sections if kind == "Memory_Mode"]
    if npu.family == "u55":  # It cannot write through its external port, so its arena has to be in SRAM.
        modes = [name for name in modes if not name.startswith("Dedicated")]
    for key, value, choices in (
        ("system_config", system_config, systems),
        ("memory_mode", memory_mode, modes),
    ):
        if value is not None and value not in choices:
            return f"{key}: the {npu.name} has no '{value}'; choose one of {', '.join(choices)}"
    return None
