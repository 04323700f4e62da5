"""Runs Vela through its own command line. It can abort, so only the worker process imports this file."""

import configparser
import copy
import csv
import io
import os
import re
from collections.abc import Sequence, Set
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

from ethosu.vela import __version__, vela
from ethosu.vela.errors import VelaError

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.lru import Lru

from ..compiled import MemoryMode
from ..npu import Npu
from .debug_database import Row, scheduled_operations
from .settings import VelaSettings, default_settings, vela_ini

VERSION: str = __version__

_LARGEST_SIZE = 1 << 32
"""That Vela takes for every NPU."""

_CURE = "`vela --help` lists the flags; each word is an item of its own, and hilt gives Vela the network"

_reports = Lru[tuple[bool, str]](most_values=32, most_bytes=1 << 20)
"""By NPU and settings, whether they need `Arm/vela.ini`, and what a dry run printed."""


class Rejected(Exception):
    """Vela gave up, for this reason."""


@dataclass(frozen=True)
class VelaOutput:
    model: bytes
    """A TFLite file in which `ethos-u` operators replace what the NPU can run."""

    cycles: int
    sram_bytes: int
    log: str
    flags: tuple[str, ...]
    """Those that name no file."""


class Vela:
    """The `vela` command for one NPU and its settings. Making one raises a ConfigError if they are wrong."""

    def __init__(self, npu: Npu, settings: VelaSettings, folder: Path) -> None:
        """Its files go in `folder`, which is empty, and which the caller removes."""
        self.npu, self._network, self._output = npu, folder / "model", folder / "output"
        configs = [
            _config_flag(folder / f"{number}.ini", text) for number, text in enumerate(settings.configs)
        ]
        self._flags = [
            f"--output-dir={self._output}",
            f"--accelerator-config={npu.name}",
            f"--system-config={settings.system_config}",
            f"--memory-mode={settings.memory_mode}",
            *settings.flags,
            *configs,
        ]
        self._arm_ini = folder / "arm.ini"
        needs_arm_ini, report = _reports.get((npu, settings)) or self._resolve(has_configs=bool(configs))
        _reports.put((npu, settings), (needs_arm_ini, report), len(report))
        if needs_arm_ini:
            self._flags.insert(0, _config_flag(self._arm_ini, vela_ini()))

        self.memory_mode = _memory_mode(report)
        self.mode_name = _field(r"Memory Mode \((.*)\):", report)
        self._require_usable(report)
        size = int(_field(r" +arena_cache_size = (\d+) .*", report))
        if not settings.fixes_arena_size:
            # The size in the default mode is only a default, but one in a chosen mode is a limit.
            is_default = self.mode_name == default_settings(npu).memory_mode
            size = min(_LARGEST_SIZE if is_default and settings.sram_bytes else size, settings.sram_limit)
        self._arena_size = size

    def compile(self, data: bytes, arena_limit: int | None = None) -> VelaOutput:
        """`arena_limit` lowers the size that the settings give."""
        size = self._arena_size if arena_limit is None else min(arena_limit, self._arena_size)
        return self._run(data, [*self._flags, f"--arena-cache-size={size}"])

    def ignoring(self, ops: Set[str]) -> "Vela":
        """One that leaves these TFLite operators to the CPU, beside those that the user's flags name."""
        named = re.findall(r"--ignore-ops[= ](\S+)", " ".join(self._flags))[-1:]
        other = copy.copy(self)
        other._flags = [*self._flags, f"--ignore-ops={','.join([*named, *sorted(ops)])}"]
        return other

    def compile_for_size(self, data: bytes) -> VelaOutput:
        """Unless the flags choose how to optimise."""
        return self._run(data, ["--optimise=Size", *self._flags, f"--arena-cache-size={self._arena_size}"])

    def profile(self, data: bytes, flags: Sequence[str]) -> tuple[VelaOutput, list[Row]]:
        """Compile again with an output's flags, this time with the database, which takes longer."""
        output = self._run(data, [*filter(_names_file, self._flags), *flags, "--enable-debug-db"])
        return output, scheduled_operations((self._output / "model_debug.xml").read_bytes().decode())

    def _run(self, data: bytes, flags: list[str]) -> VelaOutput:
        self._network.write_bytes(data)
        # Vela prints its reasons, and the worker's stdout is a file.
        log_start = os.fstat(1).st_size
        try:
            vela.main([str(self._network), *flags])
        except (RuntimeError, ValueError) as error:
            if found := re.search(r"Invalid System Config|\w[\w ]* memory not configured", str(error)):
                raise ConfigError(
                    f"compiler_flags: Vela's core says '{found[0]}'; in the file after --config, write "
                    "key=value, give each port's memory its keys, and put a section after what it inherits"
                ) from None
            raise Rejected(re.sub(r"^Compilation failed: ", "", str(error)).strip()) from None
        log = os.pread(1, os.fstat(1).st_size - log_start, log_start).decode(errors="replace")

        (summary,) = self._output.glob("model_summary_*.csv")
        (figures,) = csv.DictReader(summary.read_text().splitlines())
        sram_kib = float(figures["sram_memory_used"])
        if self.memory_mode == "Sram_Only":  # where Vela reports the constants as on-chip flash
            sram_kib += float(figures["on_chip_flash_memory_used"])
        model = (self._output / "model_vela.tflite").read_bytes()
        portable = tuple(flag for flag in flags if not _names_file(flag))
        return VelaOutput(model, int(figures["cycles_total"]), round(sram_kib * 1024), log, portable)

    def _require_usable(self, report: str) -> None:
        if self.npu.family == "u55" and self.memory_mode == "Dedicated_Sram":
            raise ConfigError(
                f"compiler_flags: the memory mode {self.mode_name} puts the arena in DRAM, where the "
                f"{self.npu.name} cannot write; choose a mode such as Shared_Sram"
            )
        if not float(_field(r" +core_clock = (.*)", report)) > 0:
            raise ConfigError("compiler_flags: core_clock must be above 0; set it in the file after --config")
        if "/" in (system := _field(r"System Configuration \((.*)\):", report)):
            raise ConfigError(f"compiler_flags: Vela names a file after the system {system}; drop its '/'")

    def _resolve(self, *, has_configs: bool) -> tuple[bool, str]:
        """Arm's file only fills in for missing sections, or its keys would leak into a user's of one name."""
        if has_configs:
            with suppress(ConfigError):
                return False, self._dry_run(self._flags)
        return True, self._dry_run([_config_flag(self._arm_ini, vela_ini()), *self._flags])

    def _dry_run(self, flags: list[str]) -> str:
        """What Vela makes of the flags. It checks and prints them before it opens the network."""
        printed = io.StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(printed), suppress(FileNotFoundError):
                vela.main([str(self._network), "--verbose-config", *flags])
        except SystemExit:
            complaint = printed.getvalue().rpartition("vela: error: ")[2].strip()
            raise ConfigError(f"compiler_flags: Vela says: {complaint}; {_CURE}") from None
        except VelaError as error:
            raise ConfigError(
                f"compiler_flags: Vela says: {error.data.removeprefix('Error: ')}; "
                "`vela --list-configs Arm/vela.ini` lists its sections, and --config adds yours"
            ) from None
        except (configparser.Error, KeyError, ValueError, RecursionError) as error:
            said = f"{error} is no name that it knows" if isinstance(error, KeyError) else str(error)
            said = re.sub(r"'[^']*/(\d+)\.ini'", lambda found: f"--config {int(found[1]) + 1}", said)
            raise ConfigError(
                f"compiler_flags: Vela says: {' '.join(said.split())}; check the flags' values and any "
                "file after --config, letter case included (as in --optimise=Size)"
            ) from None
        return printed.getvalue()


def _names_file(flag: str) -> bool:
    """Only hilt's own can, as a user's are refused or taken out."""
    return flag.startswith(("--config=", "--output-dir="))


def _config_flag(path: Path, text: str) -> str:
    path.write_text(f"{text}\n", encoding="utf-8", errors="replace")  # Vela joins files with nothing between
    return f"--config={path}"


def _field(line: str, report: str) -> str:
    return str(re.findall(f"^{line}$", report, re.MULTILINE)[-1])


def _memory_mode(report: str) -> MemoryMode:
    if _field(r" +feature_map_storage_mem_area = (\w+)", report) != "Sram":
        return "Dedicated_Sram"
    # A system may have real on-chip flash too.
    return "Sram_Only" if "Changing const_mem_area from Sram" in report else "Shared_Sram"
