"""What a board, an FVP and QEMU have in common: each runs the firmware at the far end of a serial link."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from ..lab.redaction import Redactor
from .firmware.build import Firmware, build_firmware
from .system import Banks, System

if TYPE_CHECKING:
    from .monitor import Identity, Monitor


class Device(ABC):
    """Making one starts nothing. It may be connected again after `disconnect`."""

    label: str
    """Its name in messages."""

    system: System

    counts_cycles: bool
    """Whether the NPU's cycle counter means anything on it."""

    redactor = Redactor()
    """Of its entry in the lab file."""

    def firmware(self) -> Firmware:
        """What it must run, which is built on first use."""
        return build_firmware(self.system)

    def banks(self, identity: "Identity") -> Banks:
        return identity.banks

    @abstractmethod
    def connect(self) -> "Monitor":
        """Bring it to run this build of the firmware, whatever state it is in, and greet that.

        Raises a DeviceError if it cannot be, and then holds nothing.
        """

    @abstractmethod
    def disconnect(self) -> None:
        """Release its ports and processes. Does nothing if it holds none, and never raises."""

    @abstractmethod
    def take_log(self) -> str:
        """What the simulator or board controller has printed since the last call."""
