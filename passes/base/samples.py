"""Calibration samples, which are read many times and need not fit in memory."""

import hashlib
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import overload

import numpy as np

from .errors import ConfigError
from .program import Array
from .storage import DType

_MOST_IN_MEMORY = 4 << 20


class Spool:
    """Arrays in a temporary file that has no name, and so goes with this object or with the process."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        self._size, self._seeking = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, array: Array) -> "Spooled":
        data = _bytes_of(array)
        with self._seeking:
            start = self._file.seek(self._size)
            try:
                self._size += self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise ConfigError(
                    f"cannot keep the calibration data in {tempfile.gettempdir()} ({error.strerror}); "
                    "make room there, set TMPDIR to another folder, or pass fewer samples"
                ) from None
        return Spooled(array.dtype, array.shape, _digest(data), self, start)

    def read(self, spooled: "Spooled") -> Array:
        array = np.empty(spooled.shape, spooled.dtype)
        with self._seeking:
            self._file.seek(spooled.start)
            self._file.readinto(_bytes_of(array))
        return array


@dataclass(frozen=True, slots=True)
class Spooled:
    """Stands for an array, in a cache's key too."""

    dtype: DType
    shape: tuple[int, ...]
    digest: str
    spool: Spool = field(compare=False)
    start: int = field(compare=False)

    def read(self) -> Array:
        return self.spool.read(self)


class Samples(Sequence[list[Array]]):
    """Each is an array for each input, and is read when it is asked for."""

    def __init__(self, rows: Iterable[Sequence[Spooled]] = ()) -> None:
        self.rows = list(rows)

    @classmethod
    def of(cls, samples: Iterable[Sequence[Array]]) -> "Samples":
        spool = Spool()
        return cls([spool.add(array) for array in sample] for sample in samples)

    def includes(self, inputs: Sequence[Array]) -> bool:
        wanted = [_digest(_bytes_of(array)) for array in inputs]
        return any([each.digest for each in row] == wanted for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> list[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "list[Array] | Samples":
        if isinstance(index, slice):
            return Samples(self.rows[index])
        return [each.read() for each in self.rows[index]]


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


def _digest(data: memoryview) -> str:
    return hashlib.sha256(data).hexdigest()
