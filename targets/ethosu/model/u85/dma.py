"""NPU_OP_DMA_START: a copy in up to three dimensions, which may gather or scatter its rows."""

from dataclasses import replace

import numpy as np

from hilt.passes.base.program import Array

from ..feature_map import Shape, require_size
from ..memory import INTERNAL, Access, Memory
from ..registers import Fault, Registers


class Dma:
    def __init__(self, registers: Registers) -> None:
        dimensions = 1 + registers.field("DMA0_SRC_REGION", 9, 2)
        if dimensions > 3:
            raise Fault(f"the {registers.npu.name} has no {dimensions}-dimensional DMA")
        planes = registers["DMA0_SIZE1"] if dimensions > 2 else 1
        rows = registers["DMA0_SIZE0"] if dimensions > 1 else 1
        shape = (planes, rows, registers.address("DMA0_LEN"))
        if not all(shape):
            raise Fault(f"it copies a block of the empty shape {shape}")
        require_size("block", shape)
        self._source, self._destination = _access(registers, "SRC", shape), _access(registers, "DST", shape)
        if self._source.region == INTERNAL:
            raise Fault("it reads the NPU's own memory, which a DMA can only write")

        self._gathers, self._scatters = (
            registers.field(f"DMA0_{side}_REGION", 11) for side in ("SRC", "DST")
        )
        if self._gathers and self._scatters:
            raise Fault("it both gathers and scatters")
        region, strides = (
            registers.field("DMA0_IDX_REGION", 0, 3),
            (4 * rows + registers.stride("DMA0_IDX_SKIP1"), 4),
        )
        self._indices = Access(
            region, registers.address("DMA0_IDX"), (planes, rows), strides, np.dtype("<i4")
        )
        self._last_index = registers.field("DMA0_IDX_MAX", 0, 31)

    def __call__(self, memory: Memory) -> None:
        if not (self._gathers or self._scatters):
            memory.write(self._destination, memory.read(self._source))
            return
        indices = memory.read(self._indices).copy()
        is_valid = (indices >= 0) & (indices <= self._last_index)  # the others move nothing
        if self._gathers and is_valid.all() and (len(indices) == 1 or not self._source.strides[0]):
            self._gather_at_once(memory, indices)
            return
        for plane, row in np.argwhere(is_valid).tolist():
            index = int(indices[plane, row])
            values = memory.read(_row(self._source, plane, index if self._gathers else row))
            memory.write(_row(self._destination, plane, index if self._scatters else row), values)

    def _gather_at_once(self, memory: Memory, indices: Array) -> None:
        table = replace(self._source, shape=(1, int(indices.max()) + 1, self._source.shape[2]))
        memory.write(self._destination, memory.read(table)[0, indices])


def _access(registers: Registers, side: str, shape: Shape) -> Access:
    name = f"DMA0_{side}"
    region = INTERNAL if registers.field(f"{name}_REGION", 8) else registers.field(f"{name}_REGION", 0, 3)
    strides = registers.stride(f"{name}_STRIDE1"), registers.stride(f"{name}_STRIDE0"), 1
    return Access(region, registers.address(name), shape, strides)


def _row(block: Access, plane: int, row: int) -> Access:
    return Access(
        block.region, block.offset + plane * block.strides[0] + row * block.strides[1], block.shape[2:]
    )
