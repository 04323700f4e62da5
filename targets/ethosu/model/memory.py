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


def internal_size(npu: Npu) -> int:
    """Bytes of one core's own memory that a stream can address. On the U85 that is only its tables'."""
    if npu.family == "u85":
        return 2048
    return 1024 * {32: 16, 64: 16, 128: 24}.get(npu.macs, 48)


@dataclass(frozen=True)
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


class Memory:
    """Byte arrays by region number. A stream changes them in place; read-only arrays stand for flash."""

    def __init__(self, regions: Mapping[int, Array]) -> None:
        self.regions: dict[int, Array] = {}
        self.written: dict[int, Array] = {}
        """For each writable region, an array that is non-zero at every byte that the stream wrote."""

        for number, data in regions.items():
            self.attach(number, data)

    def attach(self, region: int, data: Array) -> None:
        self.regions[region] = data
        if data.flags.writeable:
            self.written[region] = np.zeros(data.size, BYTE)

    def read(self, access: Access) -> Array:
        """A view, which later writes change."""
        return _view(self.regions, access, "reads")

    def write(self, access: Access, values: Array) -> None:
        view = _view(self.regions, access, "writes")
        if not view.flags.writeable:
            raise Fault(f"it writes to region {access.region}, which is read-only")
        view[...] = values
        _view(self.written, access, "writes")[...] = np.ndarray((), access.dtype, _MARKS)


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
