"""A device that is kept running between inferences."""

from .device import Device
from .monitor import Monitor


class Connection:
    """Connects on first use, and again after it was dropped."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._monitor: Monitor | None = None

    def monitor(self) -> Monitor:
        if self._monitor is None:
            with self.device.redactor:
                self._monitor = self.device.connect()
        return self._monitor

    def close(self) -> None:
        self._monitor = None
        self.device.disconnect()
