"""Where a feature map is kept: in memory, in a buffer of a chain, or nowhere."""

from enum import IntEnum

from ..feature_map import FeatureMap, Shape, element_type
from ..registers import Fault, Registers
from ..window import Window

_CHAIN_BUFFERS = 3


class Storage(IntEnum):
    TILES = 0
    CHAIN = 2
    NONE = 3


def storage_of(registers: Registers, name: str) -> Storage:
    code = registers.field(f"{name}_PRECISION", 14, 2)
    if code == 1:
        raise Fault(f"the model lacks the storage in three tiles that {name}_PRECISION asks for")
    return Storage(code)


def chain_buffer(registers: Registers, name: str) -> int:
    number = registers.field(f"{name}_REGION", 0, 3)
    if number >= _CHAIN_BUFFERS:
        raise Fault(f"its {name} is in buffer {number} of a chain, which has {_CHAIN_BUFFERS}")
    return number


def input_map(registers: Registers, name: str, shape: Shape, widest: int) -> FeatureMap:
    """One in memory, with values of up to `widest` bytes."""
    _require_in_memory(registers, name, widest)
    return FeatureMap(registers, name, shape)


def input_window(registers: Registers, depth: int, widest: int) -> Window:
    _require_in_memory(registers, "IFM", widest)
    if registers.field("KERNEL_STRIDE", 5):
        raise Fault("the model lacks the U85's sub-kernels of 4 by 4")
    return Window(registers, depth)


def _require_in_memory(registers: Registers, name: str, widest: int) -> None:
    if storage_of(registers, name) != Storage.TILES:
        raise Fault(f"its {name} is not in memory, which only an elementwise operation allows")
    dtype = element_type(registers, name)
    if dtype.itemsize > widest or (dtype.itemsize > 2 and dtype.kind == "u"):
        raise Fault(f"its {name} holds {dtype.name} data, which this operation cannot take")
