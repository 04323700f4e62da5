"""Writes a mismatch's bundle under a name of its own, and adds the command that replays it to the message."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hilt.passes.errors import HiltError, InputError
from hilt.targets.registry import TargetSpec

from ..errors import failure_of
from ..lab_file import DEFAULT_NAME
from ..text import encodable, file_stem, printable
from .archive import digest
from .read import read_manifest
from .write import write_bundle


@dataclass(frozen=True)
class Occasion:
    """What failed, and where the user is."""

    test: str
    """Tells it from all else that writes to the folder. Its next bundle replaces this one."""

    name: str
    """For the file's name. Any text."""

    spec: TargetSpec | None
    cwd: Path
    lab: Path | None = None
    seeds: Mapping[str, int] = field(default_factory=dict)
    has_namesake: bool = False
    """Whether something else that may fail at the same time has the same `file_stem`."""


def offer_bundle(error: BaseException, folder: Path, occasion: Occasion) -> Path | None:
    """Never raises: if no bundle is written, the message says why. Does nothing unless a check failed."""
    if not (failure := failure_of(error)):
        return None
    message, path = str(error), None
    try:
        path = _free_path(folder, occasion)
        write_bundle(path, failure, message, occasion.spec, occasion.test, occasion.seeds)
        line = _command(path, occasion)
    except OSError as problem:
        path, line = None, f"no bundle: cannot write to {folder} ({problem.strerror}); choose another folder"
    except HiltError as problem:
        path, line = None, f"no bundle: {problem}"
    except Exception as problem:  # whatever broke, the mismatch matters more
        path, line = None, f"no bundle: hilt failed to write it ({type(problem).__name__}: {problem})"
    error.args = (f"{message}\n  replay: {printable(line)}",)
    return path


def _free_path(folder: Path, occasion: Occasion) -> Path:
    stem = file_stem(occasion.name)
    plain = folder / f"{stem}.zip"
    if not occasion.has_namesake and _is_free(plain, occasion.test):
        return plain
    # No stem holds a "+", so this is no other test's plain name.
    return folder / f"{stem}+{digest(encodable(occasion.test).encode())[:12]}.zip"


def _is_free(path: Path, test: str) -> bool:
    """An earlier run may have had other tests."""
    try:
        return not path.exists() or read_manifest(path).test == encodable(test)
    except InputError:
        return False


def _command(path: Path, occasion: Occasion) -> str:
    words, cwd, lab = ["hilt", "replay", _as_typed(path, occasion.cwd)], occasion.cwd, occasion.lab
    if lab and occasion.spec and occasion.spec.device and cwd / lab != cwd / DEFAULT_NAME:
        words += ["--lab", _as_typed(lab, cwd)]
    return shlex.join(words)


def _as_typed(path: Path, cwd: Path) -> str:
    text = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
    return f"./{text}" if text.startswith("-") else text
