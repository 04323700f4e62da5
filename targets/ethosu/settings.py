"""The memory system that Vela compiles for."""

from dataclasses import dataclass

from .npu import Npu


@dataclass(frozen=True)
class VelaSettings:
    """Section names of the `Arm/vela.ini` that ships with Vela."""

    system_config: str
    memory_mode: str


_DEFAULTS = {
    "u55": VelaSettings("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": VelaSettings("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": VelaSettings("Ethos_U85_SYS_DRAM_Mid", "Shared_Sram"),
}


def default_settings(npu: Npu) -> VelaSettings:
    """The memory mode that Arm's driver assumes for the NPU, on Arm's usual system for it."""
    return _DEFAULTS[npu.family]
