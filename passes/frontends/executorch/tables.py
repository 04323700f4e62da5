"""Flatbuffer tables by their slots. No generated reader of ExecuTorch's schemas comes without ExecuTorch."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..files import damaged

_MOST_VALUES = 5_000_000


class Malformed(Exception):
    """Says what is wrong with the file."""


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise damaged(path, error) from None
    except (struct.error, IndexError, KeyError):
        raise damaged(path, "it refers to data that it does not hold") from None


def span(data: memoryview, start: int, size: int) -> memoryview:
    if not 0 <= start <= len(data) - size:
        raise IndexError(start)
    return data[start : start + size]


class _Buffer:
    """Many entries may point at one large vector, so what is decoded is counted."""

    def __init__(self, data: memoryview) -> None:
        self.data, self._left = data, min(len(data), _MOST_VALUES) + 1000

    def numbers(self, code: str, at: int, count: int = 1) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", span(self.data, at, count * struct.calcsize(code)))

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise Malformed("it describes more values than it has bytes, or over 5 million")


class Table:
    def __init__(self, buffer: _Buffer, at: int) -> None:
        self._buffer, self._at = buffer, at
        self._slots = at - buffer.numbers("i", at)[0]
        (self._size,) = buffer.numbers("H", self._slots)

    @classmethod
    def root(cls, data: memoryview) -> "Table":
        return cls(buffer := _Buffer(data), buffer.numbers("I", 0)[0])

    def number(self, slot: int, code: str) -> Any:
        """`code` is struct's. All defaults in these schemas are 0."""
        at = self._field(slot)
        return (
            self._buffer.numbers(code, at)[0] if at else struct.unpack(code, bytes(struct.calcsize(code)))[0]
        )

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        at, count = self._vector(slot)
        self._buffer.spend(count)
        return self._buffer.numbers(code, at, count)

    def data(self, slot: int) -> memoryview:
        return span(self._buffer.data, *self._vector(slot))

    def text(self, slot: int) -> str:
        self._buffer.spend(len(data := self.data(slot)))
        return bytes(data).decode(errors="replace")

    def table(self, slot: int) -> "Table | None":
        at = self._field(slot)
        return Table(self._buffer, self._target(at)) if at else None

    def required(self, slot: int) -> "Table":
        if (table := self.table(slot)) is None:
            raise Malformed("one of its tables is missing")
        return table

    def tables(self, slot: int) -> list["Table"]:
        at, offsets = self._vector(slot)[0], self.numbers(slot, "I")
        return [Table(self._buffer, at + 4 * index + offset) for index, offset in enumerate(offsets)]

    def _field(self, slot: int) -> int:
        place = 4 + 2 * slot
        offset = self._buffer.numbers("H", self._slots + place)[0] if place < self._size else 0
        return int(offset and self._at + offset)

    def _target(self, at: int) -> int:
        return int(at + self._buffer.numbers("I", at)[0])

    def _vector(self, slot: int) -> tuple[int, int]:
        if not (at := self._field(slot)):
            return 0, 0
        return (start := self._target(at)) + 4, self._buffer.numbers("I", start)[0]
