"""The constants of an operation, which are decoded from memory only when their bytes change."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from hilt.passes.base.program import Array

from .memory import Access, Memory

_Decoded = TypeVar("_Decoded")

Encoded = tuple[bytes, ...]
"""The bytes of each stream."""


class Layout(Hashable, Protocol):
    def decode(self, encoded: Encoded) -> Array:
        """The values of `Weights`."""


@dataclass(frozen=True)
class Weights:
    values: Array
    """Narrow integers with the axes (output, kernel y, kernel x, input)."""

    gain: int
    """The largest sum of absolute weights of one output channel."""

    encoded: Encoded = ()

    @classmethod
    def of(cls, values: Array, encoded: Encoded = ()) -> "Weights":
        sizes = np.abs(values, dtype=np.promote_types(values.dtype, np.int16))
        return cls(values, int(sizes.sum(axis=(1, 2, 3), dtype=np.int64).max()), encoded)


WeightCache = WeakValueDictionary[tuple[Layout, Encoded], Weights]
"""Keyed by content: the stripes of a layer share weights, and DMA reuses addresses for other layers."""


class Streams(Generic[_Decoded]):
    def __init__(self, accesses: Sequence[Access | None], decode: Callable[[Encoded], _Decoded]) -> None:
        """None stands for an empty stream."""
        self._accesses, self._decode = accesses, decode
        self._last: tuple[Encoded, _Decoded] | None = None

    def read(self, memory: Memory) -> _Decoded:
        encoded = tuple(memory.read(access).tobytes() if access else b"" for access in self._accesses)
        if self._last is None or self._last[0] != encoded:
            decoded = self._decode(encoded)
            # The stripes of a layer then hold its bytes once.
            self._last = decoded.encoded if isinstance(decoded, Weights) else encoded, decoded
        return self._last[1]


def weight_streams(accesses: Sequence[Access | None], layout: Layout, cache: WeightCache) -> Streams[Weights]:
    return Streams(accesses, partial(_cached, layout, cache))


def _cached(layout: Layout, cache: WeightCache, encoded: Encoded) -> Weights:
    key = layout, encoded
    return cache.get(key) or cache.setdefault(key, Weights.of(layout.decode(encoded), encoded))
