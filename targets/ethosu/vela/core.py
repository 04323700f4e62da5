"""Calls Vela's compiler core. It can abort, so only the worker process imports this file."""

import os
import re
from dataclasses import dataclass
from functools import cache

from ethosu import regor
from ethosu.vela import __version__

from hilt.passes.base.errors import ConfigError

from ..npu import Npu
from .settings import VelaSettings, parsed_vela_ini, vela_ini

VERSION: str = __version__


class Rejected(Exception):
    """Vela gave up, for this reason."""


@dataclass(frozen=True)
class VelaOutput:
    model: bytes
    """A TFLite file in which `ethos-u` operators replace what the NPU can run."""

    cycles: int
    sram_bytes: int
    log: str


def run_vela(
    data: bytes, model_format: str, npu: Npu, settings: VelaSettings, arena_limit: int | None = None
) -> VelaOutput:
    """Compile as the `vela` command does with `--config Arm/vela.ini` and `--arena-cache-size`.

    `arena_limit` lowers that size from what the settings allow, and 0 stands for `--optimise Size`.
    """
    limit = min(_sram_limit(settings), arena_limit or settings.sram_bytes)
    strategy = "Size" if arena_limit == 0 else "Performance"
    cores = 2 if npu == Npu("u65", 512) else 1
    system = (
        f"[architecture]\nmacs={npu.macs // cores}\ncores={cores}\n"
        f"[vela]\nsystem_config_name={settings.system_config}\nmemory_mode_name={settings.memory_mode}\n"
    )
    options = (
        "[compiler]\noutput_format=TFLite\ncop_format=COP1\n"
        f"[scheduler]\noptimize={strategy}\narena_size_limit={limit}\n"
        "cpu_tensor_alignment=16\ntensor_allocator=HillClimb\n"
        "[graph]\nsoftmax_int16_neg_exp_range=10.0\n"
    )
    # Vela prints its reasons, and the worker's stdout is a file.
    log_start = os.fstat(1).st_size
    try:
        result = regor.compile(
            f"Ethos{npu.family.upper()}", data, model_format.upper(), system + vela_ini(), options, True
        )
    except (RuntimeError, ValueError) as error:
        raise Rejected(re.sub(r"^Compilation failed: ", "", str(error)).strip()) from None
    log = os.pread(1, os.fstat(1).st_size - log_start, log_start).decode(errors="replace")
    report = result.perf_report
    sram = sum(memory.peakUsage for name, memory in report.memories.items() if name.lower() == "sram")
    return VelaOutput(result.model, report.totalCycles, sram, log)


@cache
def _sram_limit(settings: VelaSettings) -> int:
    """Also checks that Vela knows the settings."""
    config = parsed_vela_ini()
    for kind, name in (("System_Config", settings.system_config), ("Memory_Mode", settings.memory_mode)):
        if f"{kind}.{name}" not in config:
            known = [section.partition(".")[2] for section in config if section.startswith(kind)]
            raise ConfigError(f"Vela has no {kind} '{name}'; choose one of {', '.join(known)}")
    return config.getint(
        f"Memory_Mode.{settings.memory_mode}", "arena_cache_size", fallback=settings.sram_bytes
    )
