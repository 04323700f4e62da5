"""Finding the lab file, alike for pytest and `hilt`. The plugin loads this file: the reader imports late."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError

if TYPE_CHECKING:
    from .file import Lab

DEFAULT_NAME = "lab.toml"

_PROJECT_FILES = (
    *(".git", "pyproject.toml", "setup.cfg", "setup.py", "tox.ini"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
)


def find_lab(named: str | os.PathLike[str] | None, *folders: Path) -> Lab | None:
    """The file that the user named; else the one lab.toml in or above `folders`, if there is one."""
    if named is None:
        if not (found := lab_files(*folders)):
            return None
        if len(found) > 1:
            raise ConfigError(
                f"there are several lab files: {', '.join(map(str, found))}; "
                "name one with pytest's --hilt-lab or the hilt command's --lab, or remove the others"
            )
        (named,) = found
    from .file import read_lab

    return read_lab(named)


def lab_files(*folders: Path) -> list[Path]:
    """Each file once, whatever links lead to it. A broken link counts, so that reading it says so."""
    found: dict[str, Path] = {}
    for path in (each / DEFAULT_NAME for folder in folders for each in _up_to_project_root(folder)):
        if os.path.lexists(path):
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def _up_to_project_root(folder: Path) -> list[Path]:
    """A lab file names commands to run, so the search leaves no repository and enters no folder like /tmp."""
    folders, root = [folder, *folder.parents], 0
    for height, each in enumerate(folders):
        if height and _is_shared(each):
            break
        if any(os.path.lexists(each / name) for name in _PROJECT_FILES):
            root = height
        if os.path.lexists(each / ".git"):
            break
    return folders[: root + 1]


def _is_shared(folder: Path) -> bool:
    try:
        return bool(folder.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return True
