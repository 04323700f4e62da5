"""Finding an installed FVP, and asking it what it is."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.lab.process import Log, Process

from ..simulator import named_executable
from ..systems import subsystem_with

if TYPE_CHECKING:
    from ..keys import FvpEntry

HOW_TO_GET_AN_FVP = (
    "Download the Corstone FVP from https://developer.arm.com/downloads/-/arm-ecosystem-fvps, run its "
    "installer, which asks you to accept Arm's licence, and put its bin or models/Linux64* folder on PATH "
    "or set `executable` in the lab file"
)

_LAYOUTS = ("bin", "models/Linux64*")
"""Where a package keeps its executables: from 11.32 on, and before."""

_ANSWER_S = 60
_LONGEST_ANSWER = 16 << 20


@dataclass(frozen=True)
class Description:
    version: tuple[int, ...] | None
    """Of Fast Models. None if it names none."""

    parameters: frozenset[str]


def executable_names(npu: Npu) -> list[str]:
    """Older builds from Arm Virtual Hardware start with VHT."""
    return [f"{prefix}_{subsystem_with(npu).fvp}" for prefix in ("FVP", "VHT")]


def find_fvp(npu: Npu, entry: "FvpEntry") -> Path | None:
    return named_executable(entry.executable, "FVP") if entry.executable else installed_fvp(npu)


def installed_fvp(npu: Npu) -> Path | None:
    """The first on PATH or in a usual install folder."""
    for search_path in (None, os.pathsep.join(map(str, _install_folders()))):
        for name in executable_names(npu):
            if found := shutil.which(name, path=search_path):
                return Path(found).absolute()
    return None


def environment_for(executable: Path) -> dict[str, str]:
    """An FVP may need the libpython that its package ships."""
    environment = dict(os.environ)
    for package in executable.resolve().parents[1:3]:
        if any((libraries := package / "python" / "lib").glob("libpython*")):
            folders = [str(libraries), environment.get("LD_LIBRARY_PATH")]
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return environment


def cause_of_ending(lines: list[str]) -> str:
    """What an FVP's last lines tell, as the end of a sentence."""
    if any("has been exceeded" in line for line in lines):
        return " after it timed out at a limit of its own"
    if any("libpython" in line for line in lines):
        return "; add the python/lib folder of its package to LD_LIBRARY_PATH"
    return ""


def describe(executable: Path) -> Description:
    versions = _ask(executable, "--version", r"Fast Models \[(\d+\.\d+(?:[.+]\d+)?)")
    return Description(
        version=tuple(map(int, re.split(r"[.+]", versions[0]))) if versions else None,
        parameters=frozenset(_ask(executable, "--list-params", r"(?m)^([^\s#=]+)=.*# \(")),
    )


def _install_folders() -> Iterator[Path]:
    for parent in (os.path.expanduser("~"), "/usr/local", "/opt"):  # noqa: PTH111  (Path.home may raise)
        for layout in _LAYOUTS:
            yield from sorted(Path(parent).glob(f"FVP_Corstone_SSE-3*/{layout}"), reverse=True)
    yield from (Path("/opt/avh-fvp/bin"), Path("/opt/VHT"))


def _ask(executable: Path, option: str, pattern: str) -> list[str]:
    """The pattern's matches in the answer. With any, the exit status does not matter: Arm documents none."""
    log = Log(_LONGEST_ANSWER)
    process = Process([str(executable), option], log, environment=environment_for(executable))
    try:
        ending = process.ending(_ANSWER_S) or f"did not end in {_ANSWER_S} s"
    finally:
        process.stop()
    found = re.findall(pattern, log.take())
    if process.has_failed and not found:
        lines = process.last_lines()
        raise DeviceError(
            "\n    ".join([f"`{executable} {option}` {ending}{cause_of_ending(lines)}.", *lines])
        )
    return found
