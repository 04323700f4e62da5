"""NPU_OP_DMA_START: a copy within or between regions, or into the NPU's own memory."""

from ..memory import INTERNAL, Access, Memory
from ..registers import Fault, Registers


class Dma:
    def __init__(self, registers: Registers) -> None:
        # Either side may be strided in two or three dimensions; the other is then one run of bytes.
        dimensions = 1 + max(registers.field(f"DMA0_{side}_REGION", 9, 2) for side in ("SRC", "DST"))
        if dimensions > (1 if registers.npu.family == "u55" else 3):
            raise Fault(f"the {registers.npu.name} has no {dimensions}-dimensional DMA")
        planes = registers["DMA0_SIZE1"] if dimensions > 2 else 1
        rows = registers["DMA0_SIZE0"] if dimensions > 1 else 1
        shape = (planes, rows, registers.address("DMA0_LEN"))
        if not all(shape):
            raise Fault(f"it copies a block of the empty shape {shape}")
        self._source = _access(registers, "SRC", shape)
        self._destination = _access(registers, "DST", shape)

    def __call__(self, memory: Memory) -> None:
        memory.write(self._destination, memory.read(self._source))


def _access(registers: Registers, side: str, shape: tuple[int, int, int]) -> Access:
    name = f"DMA0_{side}_REGION"
    region = INTERNAL if registers.field(name, 8) else registers.field(name, 0, 3)
    mode = registers.field(name, 9, 2)
    _, rows, length = shape
    row_stride = length + (registers.stride("DMA0_SKIP0") if mode > 0 else 0)
    plane_stride = rows * length + registers.stride("DMA0_SKIP1") if mode > 1 else rows * row_stride
    return Access(region, registers.address(f"DMA0_{side}"), shape, (plane_stride, row_stride, 1))
