"""Writes a mismatch's bundle under a name of its own, and adds the command that replays it to the message."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hilt.passes.base.errors import HiltError
from hilt.targets.lab.discovery import lab_files
from hilt.targets.registry import TargetSpec

from ..errors import failure_of
from ..text import file_stem
from .files import path_for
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
        path = path_for(folder, file_stem(occasion.name), occasion.test, has_namesake=occasion.has_namesake)
        write_bundle(path, failure, message, occasion.spec, occasion.test, occasion.seeds)
        line = _command(path, occasion)
    except OSError as problem:
        path, line = None, f"no bundle: cannot write to {folder} ({problem.strerror}); choose another folder"
    except HiltError as problem:
        path, line = None, f"no bundle: {problem}"
    except Exception as problem:  # whatever broke, the mismatch matters more
        path, line = None, f"no bundle: hilt failed to write it ({type(problem).__name__}: {problem})"
    add_replay_line(error, line)
    return path


def add_replay_line(error: BaseException, line: str) -> None:
    error.args = (f"{error}\n  replay: {line}",)


def _command(path: Path, occasion: Occasion) -> str:
    words, cwd, lab = ["hilt", "replay", _as_typed(path, occasion.cwd)], occasion.cwd, occasion.lab
    found = lab_files(cwd)  # as `hilt replay` looks for them
    is_needed = (occasion.spec and occasion.spec.device) or len(found) > 1
    if lab and is_needed and found != [cwd / lab]:
        words += ["--lab", _as_typed(lab, cwd)]
    return shlex.join(words)


def _as_typed(path: Path, cwd: Path) -> str:
    text = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
    return f"./{text}" if text.startswith("-") else text
