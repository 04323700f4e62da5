"""What an NPU holds between operations, beside its registers and its tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

from .commands import Command
from .convolution import Plan
from .memory import Memory
from .registers import Registers
from .weights import WeightCache

Operation = Callable[[Memory], None]


class Core(ABC):
    """Each family has its own kind, and each decoded stream has one."""

    names: ClassVar[Mapping[int, str]]
    """Of the commands, by their first 16 bits."""

    def __init__(self) -> None:
        self.weights = WeightCache()
        self.plans: list[Plan] = []

    @property
    def condition(self) -> bool:
        """What a conditional branch tests."""
        return False

    def reset(self) -> None:  # noqa: B027
        """Forget what a run has left."""

    @abstractmethod
    def decode(self, command: Command, registers: Registers) -> Operation | None:
        """The operation takes what it needs from the registers now, as later commands overwrite them."""
