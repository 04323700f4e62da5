"""hilt replaces or removes only files that it wrote. The plugin loads this file: no heavy imports."""

import errno
import os
import re
from collections.abc import Callable
from pathlib import Path

Recogniser = Callable[[Path], bool]
"""Whether a regular file is one that hilt wrote. Its content tells, never its name alone."""

_HEAD_BYTES = 1 << 18


def is_regular(path: Path) -> bool:
    """hilt makes no links, so a link is the user's, wherever it leads."""
    return path.is_file() and not path.is_symlink()


def is_own(path: Path, recognise: Recogniser) -> bool:
    return is_regular(path) and recognise(path)


def may_write(path: Path, recognise: Recogniser) -> bool:
    return not os.path.lexists(path) or is_own(path, recognise)


def require_own(path: Path, recognise: Recogniser) -> None:
    """Raise an OSError, as a write that is not permitted would, unless `path` is free or hilt's."""
    if not may_write(path, recognise):
        raise FileExistsError(errno.EEXIST, f"it would replace {path.name}, which hilt did not write")


def begins_with(pattern: bytes) -> Recogniser:
    """For a text file. `pattern` is a regular expression, in which "." also matches a new line."""

    def recognise(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        return re.match(pattern, head, re.DOTALL) is not None

    return recognise


def json_of_format(name: str) -> Recogniser:
    """Each of hilt's JSON files names its format in its first key."""
    return begins_with(rb'\s*\{\s*"format"\s*:\s*"%s"' % re.escape(name).encode())
