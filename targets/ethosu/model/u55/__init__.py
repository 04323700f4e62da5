"""The operations of the Ethos-U55 and U65."""

from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from ..commands import HAS_PAYLOAD, Command
from ..core import Core, Operation
from ..registers import Registers
from .convolution import Convolution
from .dma import Dma
from .elementwise import Elementwise
from .pooling import Pooling


class U55Core(Core):
    names = {code.value: code.name for code in cmd0} | {code.value | HAS_PAYLOAD: code.name for code in cmd1}

    def decode(self, command: Command, registers: Registers) -> Operation | None:
        match command.name:
            case "NPU_OP_CONV":
                return Convolution(registers, self, depthwise=False)
            case "NPU_OP_DEPTHWISE":
                return Convolution(registers, self, depthwise=True)
            case "NPU_OP_POOL":
                return Pooling(registers, command.value)
            case "NPU_OP_ELEMENTWISE":
                return Elementwise(registers, command.value)
            case "NPU_OP_DMA_START":
                return Dma(registers)
        return None
