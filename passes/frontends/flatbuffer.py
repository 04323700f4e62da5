"""Reading flatbuffers in Python, where damage is an exception and not a crash."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .files import damaged


class _Bounded(bytes):
    """The flatbuffers library reads strings as slices, which would hide a truncation."""

    def __getitem__(self, key: Any) -> Any:
        # A string is followed by a zero byte.
        if isinstance(key, slice) and key.stop >= len(self):
            raise IndexError(key)
        return super().__getitem__(key)


@contextmanager
def reading(path: Path, data: bytes) -> Iterator[bytes]:
    """Give `data` for generated readers, and turn their failures into an InputError."""
    try:
        yield _Bounded(data)
    except (struct.error, LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise damaged(path, "it refers to data that it does not hold") from None


def items(table: Any, field: str) -> list[Any]:
    """The vector `field` of a generated reader."""
    read = getattr(table, field)
    return [read(index) for index in range(getattr(table, f"{field}Length")())]


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
