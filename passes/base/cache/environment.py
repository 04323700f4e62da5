"""What a result follows from besides its arguments: hilt's code, the tools and the machine."""

import hashlib
import os
import platform
import time
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .encoding import digest

_ROOT = Path(__file__).parents[3]
_FOLDERS = ("harness", "passes", "targets")
_LOADED_AT = time.time()

_CPU_INFO = Path("/proc/cpuinfo")
_CPU_FACTS = ("vendor_id", "model name", "flags", "CPU implementer", "CPU part", "Features")


@cache
def code() -> str:
    """By content, as an editable install changes while its version does not."""
    content = hashlib.sha256()
    for name in sorted(_source_files()):
        with open(f"{_ROOT}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            data = file.read()
        content.update(b"%d %b %b" % (len(data), os.fsencode(name), data))
    return content.hexdigest()


def code_has_changed(files: Iterable[str]) -> bool:
    """Whether one was edited since hilt was loaded, so that `code` may not be the code that runs."""
    now = time.time()  # a time beyond it comes from another machine's clock
    try:
        return any(_LOADED_AT < os.stat(file).st_mtime <= now for file in files)  # noqa: PTH116
    except OSError:
        return True


def package_code(module: str) -> str | None:
    """As `code`, for the whole package of a module outside hilt. Raises an OSError if it cannot be told."""
    if module.startswith(tuple(f"hilt.{folder}." for folder in _FOLDERS)):
        return None
    names = accumulate(module.split("."), lambda parent, name: f"{parent}.{name}")
    try:  # A namespace package has no origin, and may be shared with others.
        origin = next(Path(spec.origin) for spec in map(find_spec, names) if spec and spec.origin)
    except (ImportError, StopIteration):
        raise OSError(f"{module} has no source") from None
    paths = sorted(origin.parent.rglob("[!.]*.py")) if origin.stem == "__init__" else [origin]
    if any(_LOADED_AT < path.stat().st_mtime <= time.time() for path in [origin, *paths]):
        raise OSError(f"{module} was edited, perhaps after it was loaded")
    return digest([(path.relative_to(origin.parent).as_posix(), path.read_bytes()) for path in paths])


@cache
def tool(package: str) -> str | None:
    """Its version, and the installer's hashes of its native libraries, which tell builds of one apart."""
    try:
        installed = distribution(package)
    except PackageNotFoundError:
        return None
    files = (installed.read_text("RECORD") or "").splitlines()
    # The name of that folder has the version, which would otherwise take a parse of the package's README.
    version = sorted(line.partition(",")[0] for line in files if ".dist-info/METADATA" in line)
    return digest([version or installed.version, sorted(line for line in files if ".so" in line)])


@cache
def machine() -> str:
    """Float kernels are chosen by the CPU, and their last bits can move a calibrated scale."""
    python = platform.python_implementation(), platform.python_version()
    system = platform.system(), platform.machine(), platform.libc_ver()
    show_config: Any = np.show_config  # whose stub lacks the argument in some versions
    numpy_kernels = show_config("dicts").get("SIMD Extensions", {}).get("found")
    return digest([python, system, numpy_kernels, _first_cpu()])


def _first_cpu() -> list[str]:
    try:
        with _CPU_INFO.open(errors="replace") as lines:
            return [line for line in takewhile(str.strip, lines) if line.startswith(_CPU_FACTS)]
    except OSError:  # not Linux
        return [platform.node()]


def _source_files() -> Iterator[str]:
    """Relative to the root. For these hundreds of files, pathlib would take longer than their hash."""
    for top in _FOLDERS:
        for folder, folders, files in os.walk(_ROOT / top):
            folders[:] = [name for name in folders if name != "__pycache__"]
            inside = folder[len(str(_ROOT)) + 1 :]
            yield from (f"{inside}/{name}" for name in files if name.endswith(".py") and name[0] != ".")
