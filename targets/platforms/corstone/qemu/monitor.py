"""The firmware's commands on QEMU, where the host must wake the NPU."""

import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from serial import SerialBase

from hilt.targets.errors import DeviceError
from hilt.targets.lab.process import Process
from hilt.targets.monitor.monitor import NpuJob

from ..simulator import SimulatorDevice
from ..simulator_monitor import SimulatorMonitor


class QemuMonitor(SimulatorMonitor):
    def __init__(self, port: SerialBase, device: SimulatorDevice, qemu: Process, npu: socket.socket) -> None:
        super().__init__(port, device)
        self._qemu, self._npu = qemu, npu

    def run(self, job: NpuJob, timeout_s: float) -> dict[str, int]:
        self.prepare_npu()
        return super().run(job, timeout_s)

    def prepare_npu(self) -> None:
        """Returns when the NPU's page is as after a reset, and is being watched."""
        with self._device.explaining():
            try:
                self._npu.settimeout(self._device.start_timeout_s)
                self._npu.sendall(b"j")
                if not self._npu.recv(1):
                    raise ConnectionResetError("it has hung up")
            except OSError as error:
                raise DeviceError(f"{self.label}: the Ethos-U model does not answer: {error}.") from error

    @contextmanager
    def _exchanging(self) -> Iterator[None]:
        """Between commands QEMU is paused, or the firmware's polling of a UART would take a whole core."""
        self._qemu.send_signal(signal.SIGCONT)
        try:
            with self._device.explaining():
                yield
        finally:
            if not self._data_file:
                self._qemu.send_signal(signal.SIGSTOP)
