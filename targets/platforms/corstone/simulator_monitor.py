"""The firmware's commands on a simulator, whose failures come with its log."""

from contextlib import AbstractContextManager

from serial import SerialBase

from hilt.targets.monitor.monitor import Identity, Monitor, NpuJob

from .simulator import SimulatorDevice


class SimulatorMonitor(Monitor):
    def __init__(self, port: SerialBase, device: SimulatorDevice) -> None:
        super().__init__(port, device.label, device.check_alive)
        self._device = device

    def greet(self, timeout_s: float, npu_base: int | None = None) -> Identity:
        with self._exchanging():
            return super().greet(timeout_s, npu_base)

    def write(self, address: int, data: bytes) -> None:
        with self._exchanging():
            super().write(address, data)

    def read(self, address: int, size: int) -> bytes:
        with self._exchanging():
            return super().read(address, size)

    def fill(self, address: int, size: int, byte: int) -> None:
        with self._exchanging():
            super().fill(address, size, byte)

    def checksum(self, address: int, size: int) -> int:
        with self._exchanging():
            return super().checksum(address, size)

    def run(self, job: NpuJob, timeout_s: float) -> dict[str, int]:
        with self._exchanging():
            return super().run(job, timeout_s)

    def _exchanging(self) -> AbstractContextManager[None]:
        return self._device.explaining()
