"""Bundles on disk: which files are bundles, and which name a new one may take."""

import os
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from hilt.passes.base.errors import InputError
from hilt.passes.base.own_files import is_regular, may_write

from ..text import encodable
from .archive import digest
from .read import read_manifest


def recorded_test(path: Path) -> str | None:
    """The test that a bundle is of, which is "" if the user saved it. None for any other file."""
    try:
        return read_manifest(path).test
    except InputError:
        return None


def bundles_in(folder: Path) -> dict[Path, str]:
    """Each with its test."""
    files = sorted(path for path in folder.glob("*.zip") if is_regular(path))
    return {path: test for path in files if (test := recorded_test(path)) is not None}


def _names(stem: str, test: str, *, has_namesake: bool = False) -> Iterator[str]:
    """Without end, the best first. No stem holds a "+", so only the first can be another test's name."""
    if not has_namesake:
        yield f"{stem}.zip"
    hashed = f"{stem}+{digest(encodable(test).encode())[:12]}"
    yield f"{hashed}.zip"
    yield from (f"{hashed}+{number}.zip" for number in count(2))


def path_for(folder: Path, stem: str, test: str, *, has_namesake: bool = False) -> Path:
    """One that is free, or holds an earlier bundle of the same test."""
    paths = (folder / name for name in _names(stem, test, has_namesake=has_namesake))
    return next(each for each in paths if may_write(each, lambda old: recorded_test(old) == encodable(test)))


def move_bundle(path: Path, folder: Path) -> None:
    """Under its own name if that is free. It replaces nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(
        path, next(p for name in _names(path.stem, path.name) if not os.path.lexists(p := folder / name))
    )


def replaceable(file: str | os.PathLike[str]) -> Path:
    """A path that the user chose for a bundle. An empty file, as from tempfile, holds nothing to lose."""
    path = Path(file)
    if not may_write(path, lambda old: not old.stat().st_size or recorded_test(old) is not None):
        raise InputError(
            f"{path} exists and is no replay bundle, so hilt leaves it alone; choose another name"
        )
    return path
