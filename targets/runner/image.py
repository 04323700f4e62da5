"""The runner's ELF file, and the runtime in it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..monitor.firmware.own import read_firmware


@dataclass(frozen=True)
class Runtime:
    name: str
    suffix: str
    """Of the files that it runs. Empty for any."""

    mark: bytes = b""
    """The name under which it looks for the NPU's part of a model, which no stripping removes."""


EXECUTORCH = Runtime("ExecuTorch", "pte", b"EthosUBackend\0")
_TFLITE_MICRO = Runtime("TFLite Micro", "tflite", b"ethos-u\0")
_UNKNOWN = Runtime("its own runtime", "")


class Image(NamedTuple):
    runtime: Runtime
    digest: str


def image_at(elf: Path) -> Image:
    """Raises a ConfigError unless it is an executable for a Cortex-M."""
    return _image_at(elf, elf.stat().st_mtime_ns if elf.is_file() else 0)


@lru_cache(maxsize=16)
def _image_at(elf: Path, modified: int) -> Image:
    data = read_firmware(elf)
    runtime = next((each for each in (EXECUTORCH, _TFLITE_MICRO) if each.mark in data), _UNKNOWN)
    return Image(runtime, hashlib.sha256(data).hexdigest()[:16])
