"""The values that were used last, in memory."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Lru(Generic[_Value]):
    """Bounded in number and in bytes. The latest stays whatever its size, as it is about to be used again."""

    def __init__(self, most_values: int, most_bytes: int) -> None:
        self._most_values, self._most_bytes = most_values, most_bytes
        self._kept: dict[Hashable, tuple[_Value, int]] = {}
        """With their sizes, the oldest first."""

        self._changing = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        kept = self._kept.get(key)
        return kept[0] if kept else None

    def put(self, key: Hashable, value: _Value, nbytes: int) -> None:
        """Makes it the latest. `nbytes` includes what the key holds."""
        with self._changing:
            kept, room = self._kept, self._most_bytes - nbytes
            kept.pop(key, None)
            while kept and (len(kept) >= self._most_values or sum(size for _, size in kept.values()) > room):
                del kept[next(iter(kept))]
            kept[key] = value, nbytes
