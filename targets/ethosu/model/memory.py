"""The memory regions that a stream addresses, with every access checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hilt.passes.base.program import Array

from ..npu import Npu
from .registers import Fault

INTERNAL = 8
"""Our number for the NPU's own memory, after the eight regions that have base pointers."""

BYTE = np.dtype(np.uint8)

_MARKS = b"\xff" * 128
"""Enough for the widest element, a brick of 64-bit values."""

_MOST_VIEWS = 1 << 16
"""A gather makes new accesses in each run."""


def internal_size(npu: Npu) -> int:
    """Bytes of one core's own memory that a stream can address. On the U85 that is only its tables'."""
    if npu.family == "u85":
        return 2048
    return 1024 * {32: 16, 64: 16, 128: 24}.get(npu.macs, 48)


@dataclass(frozen=True, eq=False)
class Access:
    """A strided block of one region. Offset and strides count bytes."""

    region: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] = (1,)
    dtype: np.dtype[Any] = BYTE

    @cached_property
    def extent(self) -> tuple[int, int]:
        """Its first byte, and the one after its last."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        return first, self.offset + sum(reach for reach in reaches if reach > 0) + self.dtype.itemsize

    @cached_property
    def is_dense(self) -> bool:
        """Whether it takes in every byte of its extent."""
        covered = self.dtype.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride > covered:
                return False
            covered += (size - 1) * stride
        return True


class Memory:
    """Byte arrays by region number. A stream changes them in place; read-only arrays stand for flash."""

    def __init__(self, regions: Mapping[int, Array]) -> None:
        self.regions: dict[int, Array] = {}
        self.written: dict[int, Array] = {}
        """For each writable region, an array that is non-zero at every byte that the stream wrote."""

        self._read: dict[Access, Array] = {}
        self._write: dict[Access, tuple[Array, Array, Array]] = {}
        """Views that have passed their checks: of the data, and for a write of its marks too."""

        for number, data in regions.items():
            self.attach(number, data)

    def attach(self, region: int, data: Array) -> None:
        self.regions[region] = data
        if data.flags.writeable:
            self.written[region] = np.zeros(data.size, BYTE)
        self._read.clear()
        self._write.clear()

    def fill(self, region: int, byte: int) -> None:
        """The region then counts as never written."""
        self.regions[region].fill(byte)
        self.written[region].fill(0)
        if len(self._read) + len(self._write) > _MOST_VIEWS:
            self._read.clear()
            self._write.clear()

    def read(self, access: Access) -> Array:
        """A view, which later writes change."""
        if (view := self._read.get(access)) is None:
            view = self._read[access] = _view(self.regions, access, "reads")
        return view

    def write(self, access: Access, values: Array) -> None:
        view, marks, mark = self._write.get(access) or self._views_to_write(access)
        view[...] = values
        marks[...] = mark

    def _views_to_write(self, access: Access) -> tuple[Array, Array, Array]:
        view = _view(self.regions, access, "writes")
        if not view.flags.writeable:
            raise Fault(f"it writes to region {access.region}, which is read-only")
        marks = _view(self.written, access, "writes")
        if access.is_dense:
            marks = self.written[access.region][slice(*access.extent)]
        views = self._write[access] = view, marks, np.ndarray((), marks.dtype, _MARKS)
        return views


def _view(regions: Mapping[int, Array], access: Access, verb: str) -> Array:
    data = regions.get(access.region)
    if data is None:
        raise Fault(f"it {verb} region {access.region}, which the program does not have")
    first, end = access.extent
    if first < 0 or end > data.size:
        where = "the NPU's own memory" if access.region == INTERNAL else f"region {access.region}"
        raise Fault(f"it {verb} bytes {first} to {end - 1} of {where}, which has {data.size} bytes")
    return np.ndarray(access.shape, access.dtype, data, access.offset, access.strides)


def loaded_table(memory: Memory, access: Access) -> Array:
    table = memory.read(access)
    if not memory.written[INTERNAL][access.offset : access.offset + table.nbytes].all():
        raise Fault("it uses a lookup table that no DMA has loaded")
    return table
