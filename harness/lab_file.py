"""Finding the lab file. The plugin loads this file, so the reader imports late."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hilt.targets.lab import Lab

DEFAULT_NAME = "lab.toml"


def find_lab(named: str | os.PathLike[str] | None, folder: Path | None = None) -> Lab | None:
    """The file that the user named; else lab.toml in `folder`, if it has one."""
    if named is None and folder is not None and (folder / DEFAULT_NAME).exists():
        named = folder / DEFAULT_NAME
    if named is None:
        return None
    from hilt.targets.lab import read_lab

    return read_lab(named)
