"""What hilt prints reaches the terminal as text. The plugin loads this file: no heavy imports."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from ..text import printable

_BAR_MOVES = re.compile(r"\r|(\x1b\[A)+\Z")
"""How tqdm begins a write: it returns to the line's start, or goes up to an outer bar."""


class _PrintableStream:
    def __init__(self, stream: TextIO, *, has_bars: bool = False) -> None:
        self._stream, self._has_bars = stream, has_bars

    def write(self, text: str) -> int:
        start = moves.end() if self._has_bars and (moves := _BAR_MOVES.match(text)) else 0
        self._stream.write(text[:start] + printable(text[start:]))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printable_output() -> Iterator[None]:
    """Escapes all that Python code writes to stdout and stderr, warnings and logs included."""
    out, err = _PrintableStream(sys.stdout), _PrintableStream(sys.stderr, has_bars=True)
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
        yield
