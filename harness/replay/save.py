"""Writes a mismatch's bundle under a name of its own, and adds the command that replays it to the message."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from hilt.passes.base.errors import HiltError
from hilt.targets.lab.discovery import lab_files
from hilt.targets.registry import TargetSpec

from ..errors import failure_of
from ..text import file_stem
from .files import path_for
from .write import write_bundle


def save_for_replay(
    error: BaseException,
    folder: Path,
    *,
    test: str,
    name: str,
    cwd: Path,
    seeds: Mapping[str, int] | None = None,
    has_namesake: bool = False,
) -> Path | None:
    """Never raises: if no bundle is written, the message says why. Does nothing unless a check failed.

    The next bundle of the same `test` replaces this one. `name` is any text, for the file's name, and
    `has_namesake` says that something else that may fail at the same time has the same `file_stem`.
    """
    if not (failure := failure_of(error)):
        return None
    message, path = str(error), None
    try:
        path = path_for(folder, file_stem(name), test, has_namesake=has_namesake)
        write_bundle(path, failure, message, test, seeds)
        line = _command(path, failure.target, cwd)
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


def _command(path: Path, target: TargetSpec, cwd: Path) -> str:
    words, found = ["hilt", "replay", _as_typed(path, cwd)], lab_files(cwd)  # as `hilt replay` looks for them
    if target.lab and (target.device or len(found) > 1) and found != [target.lab]:
        words += ["--lab", _as_typed(target.lab, cwd)]
    return shlex.join(words)


def _as_typed(path: Path, cwd: Path) -> str:
    text = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
    return f"./{text}" if text.startswith("-") else text
