"""The memory system that Vela compiles for."""

import configparser
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from ..npu import Npu


@dataclass(frozen=True)
class VelaSettings:
    """All of it is in the cache's key. A lab device's key of the same name overrides a field."""

    system_config: str
    memory_mode: str
    """Section names of the `Arm/vela.ini` that ships with Vela."""

    sram_bytes: int = 2 << 20
    ddr_bytes: int = 254 << 20
    """What a program may use, which its platform says."""


_DEFAULTS = {
    "u55": VelaSettings("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": VelaSettings("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": VelaSettings("Ethos_U85_SYS_DRAM_Mid", "Shared_Sram"),
}


def default_settings(npu: Npu) -> VelaSettings:
    """The memory mode that Arm's driver assumes for the NPU, on Arm's usual system for it."""
    return _DEFAULTS[npu.family]


@cache
def vela_ini() -> str:
    return (files("ethosu") / "config_files" / "Arm" / "vela.ini").read_text(encoding="utf-8")


@cache
def parsed_vela_ini() -> configparser.ConfigParser:
    config = configparser.ConfigParser()
    config.read_string(vela_ini())
    return config


def settings_problem(npu: Npu, system_config: str | None, memory_mode: str | None) -> str | None:
    """What is wrong with a user's choice, as "key: reason"."""
    sections = [section.split(".", 1) for section in parsed_vela_ini().sections()]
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
