"""The operations of the Ethos-U85. Many of its commands have the U55's number and other fields."""

from ..commands import Command
from ..core import Core, Operation
from ..registers import Registers
from .convolution import Convolution, MatrixProduct
from .dma import Dma
from .elementwise import Elementwise
from .opcodes import NAMES
from .pooling import pooling
from .resize import Resize
from .state import State


class U85Core(Core):
    names = NAMES

    def __init__(self) -> None:
        super().__init__()
        self._state = State()

    @property
    def condition(self) -> bool:
        return self._state.condition

    def reset(self) -> None:
        self._state.clear()

    def decode(self, command: Command, registers: Registers) -> Operation | None:
        match command.name:
            case "NPU_OP_CONV" if command.value & 1:
                return MatrixProduct(registers, self._state)
            case "NPU_OP_CONV":
                return Convolution(registers, self._state, self, depthwise=False)
            case "NPU_OP_DEPTHWISE":
                return Convolution(registers, self._state, self, depthwise=True)
            case "NPU_OP_POOL":
                return pooling(registers, self._state, command.value)
            case "NPU_OP_ELEMENTWISE":
                return Elementwise(registers, self._state, command.value)
            case "NPU_OP_RESIZE":
                return Resize(registers, self._state, command.value)
            case "NPU_OP_DMA_START":
                return Dma(registers)
        return None
