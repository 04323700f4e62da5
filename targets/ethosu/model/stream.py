"""Decodes a command stream once into operations, and runs them in order."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from hilt.passes.base.lru import Lru

from ..npu import Npu
from ..payload import StreamError
from .convolution import Convolution
from .dma import Dma
from .elementwise import Elementwise
from .memory import INTERNAL, Memory, internal_size
from .pooling import Pooling
from .registers import Fault, Registers
from .weights import WeightCache

_HAS_PAYLOAD = 0x4000
_NAMES = {code.value: code.name for code in cmd0} | {code.value | _HAS_PAYLOAD: code.name for code in cmd1}

# Each operation finishes before the next starts, so there is nothing to wait for.
_WITHOUT_EFFECT = ("NPU_OP_IRQ", "NPU_OP_DMA_WAIT", "NPU_OP_KERNEL_WAIT", "NPU_OP_PMU_MASK")

_OPERATION_BYTES = 4000
"""About what Python needs for one decoded operation."""


@dataclass(frozen=True)
class Command:
    offset: int
    name: str
    value: int
    """The 16-bit parameter. In a two-word command it lies above the 32-bit payload."""

    def error(self, fault: Fault) -> StreamError:
        return StreamError(f"cannot run {self.name} at offset {self.offset} of the command stream: {fault}")


def read_commands(stream: bytes) -> Iterator[Command]:
    """The commands before the first STOP."""
    at = 0
    while at + 4 <= len(stream):
        code, value = struct.unpack_from("<HH", stream, at)
        if code not in _NAMES:
            raise StreamError(f"unknown command {code:#06x} at offset {at} of the command stream")
        if _NAMES[code] == "NPU_OP_STOP":
            return
        size = 8 if code & _HAS_PAYLOAD else 4
        if at + size > len(stream):
            break
        if code & _HAS_PAYLOAD:
            value = value << 32 | int.from_bytes(stream[at + 4 : at + 8], "little")
        yield Command(at, _NAMES[code], value)
        at += size
    raise StreamError(f"the command stream is truncated: it ends at offset {at} without NPU_OP_STOP")


class CommandStream:
    """A decoded stream. It can run any number of times; weights are decoded when first met."""

    def __init__(self, stream: bytes, npu: Npu) -> None:
        if npu.family not in ("u55", "u65"):
            raise StreamError(f"the model runs Ethos-U55 and U65 streams, not those of an {npu.name}")
        self._npu = npu
        self._weights = WeightCache()
        self._operations: list[tuple[Command, Callable[[Memory], None]]] = []
        values: dict[str, int] = {}
        registers = Registers(npu, values)
        for command in read_commands(stream):
            if command.name.startswith("NPU_SET_"):
                values[command.name.removeprefix("NPU_SET_")] = command.value
            elif command.name not in _WITHOUT_EFFECT:
                try:
                    self._operations.append((command, self._decode(command, registers)))
                except Fault as fault:
                    raise command.error(fault) from None

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        weights = sum(each.values.nbytes + sum(map(len, each.encoded)) for each in self._weights.values())
        return weights + _OPERATION_BYTES * len(self._operations)

    def run(self, memory: Memory) -> None:
        memory.attach(INTERNAL, np.zeros(internal_size(self._npu), np.uint8))
        for command, operation in self._operations:
            try:
                operation(memory)
            except Fault as fault:
                raise command.error(fault) from None

    def _decode(self, command: Command, registers: Registers) -> Callable[[Memory], None]:
        """Operations take what they need from the registers now, as later commands overwrite them."""
        match command.name:
            case "NPU_OP_CONV":
                return Convolution(registers, self._weights, depthwise=False)
            case "NPU_OP_DEPTHWISE":
                return Convolution(registers, self._weights, depthwise=True)
            case "NPU_OP_POOL":
                return Pooling(registers, command.value)
            case "NPU_OP_ELEMENTWISE":
                return Elementwise(registers, command.value)
            case "NPU_OP_DMA_START":
                return Dma(registers)
        raise Fault("the model lacks this command")


_streams = Lru[CommandStream](most_values=8, most_bytes=32 << 20)


def run_stream(stream: bytes, npu: Npu, memory: Memory) -> None:
    """The streams that ran last stay decoded, so that running one again is quick."""
    decoded = _streams.get((stream, npu)) or CommandStream(stream, npu)
    decoded.run(memory)
    _streams.put((stream, npu), decoded, decoded.nbytes)
