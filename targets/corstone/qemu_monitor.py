"""The firmware's commands on QEMU, where the host shares DDR with the guest and must wake the NPU."""

import os
import signal
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from serial import SerialBase

from ..errors import DeviceError
from .monitor import NpuJob
from .process import Process
from .process_device import SimulatorDevice
from .process_monitor import SimulatorMonitor
from .qemu_memory import offset_of
from .systems import CORSTONE_300

_LONGEST_WRITE_ON_THE_UART = 8 * 1024


class QemuMonitor(SimulatorMonitor):
    def __init__(
        self, port: SerialBase, device: SimulatorDevice, qemu: Process, memory: int, npu: socket.socket
    ) -> None:
        super().__init__(port, device)
        self._qemu, self._memory, self._npu = qemu, memory, npu

    def write(self, address: int, data: bytes) -> None:
        """QEMU's UART would take minutes over a network's weights, so long writes go straight to DDR."""
        ddr = CORSTONE_300.ddr
        if len(data) <= _LONGEST_WRITE_ON_THE_UART or not 0 <= address - ddr.base <= ddr.size - len(data):
            super().write(address, data)
            return
        self.checksum(address, 1)  # the file is only open while QEMU answers
        try:
            os.pwrite(self._memory, data, offset_of(address))
        except OSError as error:
            raise DeviceError(
                f"{self.label}: cannot write to its memory's temporary file: {error}"
            ) from error
        if self.checksum(address, len(data)) != zlib.crc32(data):
            raise DeviceError(f"{self.label}: the firmware does not see what was written at {address:#010x}.")

    def run(self, job: NpuJob, timeout_s: float) -> int:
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
        """Between commands QEMU is paused, or the firmware's polling would take a whole core."""
        self._qemu.send_signal(signal.SIGCONT)
        try:
            with self._device.explaining():
                yield
        finally:
            self._qemu.send_signal(signal.SIGSTOP)
