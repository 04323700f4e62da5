"""A serial cable to the firmware under unicorn, with a speed, noise, a one-byte UART and its own clock."""

import random
import re
from collections import deque
from contextlib import contextmanager
from unittest.mock import patch

from hilt.targets.monitor import link, monitor
from hilt.targets.monitor.device import Device
from hilt.targets.monitor.firmware.build import build_firmware
from hilt.targets.monitor.ports import READ_TIMEOUT_S
from stand_ins.corstone_maps import MPS3_AN552
from stand_ins.unicorn_machine import Machine


class Wire:
    """The host's port. Time passes only while the host waits, so a slow link makes no slow test."""

    port = "wire"
    is_open = True

    def __init__(self, machine, bytes_per_s=11520, fault_rate=0.0, bytes_per_reset=None, seed=0):
        self.machine = machine
        self.now = 0.0
        self.fault_rate = fault_rate
        """The share of bytes, in each direction, that are corrupted, dropped or repeated."""

        self.faults = self.resets = self.overruns = 0
        self.transcript = bytearray()
        """All that the firmware has sent."""

        self.edit_output = lambda data: data
        self._byte_s, self._bytes_per_reset = 1 / bytes_per_s, bytes_per_reset
        self._random = random.Random(seed)
        self._host_sends_until = self._device_sends_until = 0.0
        self._arrivals = deque()
        self._holds_byte = False

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    @property
    def in_waiting(self):
        return 0

    def read(self, size):
        """Gives all that has come, as a read of `in_waiting` bytes would."""
        next_byte = self._arrivals[0][0] if self._arrivals else float("inf")
        self.now = min(max(self.now, next_byte) + 0.001, self.now + READ_TIMEOUT_S)  # USB polls each ms
        data = bytearray()
        while self._arrivals and self._arrivals[0][0] <= self.now:
            data.append(self._arrivals.popleft()[1])
        return bytes(data)

    def write(self, data):
        self._host_sends_until = max(self._host_sends_until, self.now)
        for piece in re.findall(rb"[^\0]*\0|[^\0]+", self._disturb(data)):
            heard = self._through_uart(piece)
            if (cut := self._reset_within(heard)) is not None:
                self.machine.feed(heard[:cut])
                heard = heard[cut:]
                self._reset()
            output = self.machine.feed(heard)
            if (cut := self._reset_within(output)) is not None:
                self._reset()
                output = output[:cut] + self.machine.feed(b"")
            self.transcript += output
            self.deliver(self._disturb(self.edit_output(output)))

    def deliver(self, data):
        """Puts bytes on their way to the host."""
        for byte in data:
            self._device_sends_until = max(self._device_sends_until, self._host_sends_until) + self._byte_s
            self._arrivals.append((self._device_sends_until, byte))

    def close(self):
        pass

    def _through_uart(self, data):
        """Of the bytes that come while the firmware is sending, the UART holds the first."""
        heard = bytearray()
        for byte in data:
            self._host_sends_until += self._byte_s
            is_sending = self._host_sends_until < self._device_sends_until
            if is_sending and self._holds_byte:
                self.overruns += 1
            else:
                heard.append(byte)
            self._holds_byte = is_sending
        return bytes(heard)

    def _reset(self):
        self.resets += 1
        self.machine.reset()

    def _reset_within(self, data):
        if self._bytes_per_reset and self._random.random() < len(data) / self._bytes_per_reset:
            return self._random.randrange(len(data))
        return None

    def _disturb(self, data):
        disturbed = bytearray()
        for byte in data:
            if self._random.random() < self.fault_rate:
                self.faults += 1
                disturbed.extend(self._random.choice([[byte ^ self._random.randint(1, 255)], [], [byte] * 2]))
            else:
                disturbed.append(byte)
        return bytes(disturbed)


class WiredDevice(Device):
    label = "wired"
    counts_cycles = True

    def __init__(self, system, wire):
        self.system, self.wire = system, wire
        self.monitor = monitor.Monitor(wire, self.label)

    def connect(self):
        self.monitor.greet(30)
        return self.monitor

    def disconnect(self):
        pass

    def take_log(self):
        return ""


@contextmanager
def wired_device(system, npu, hardware=MPS3_AN552, **wire_options):
    """hilt's firmware for `system`, on `hardware`. Meanwhile the link keeps the wire's time."""
    wire = Wire(Machine(build_firmware(system).elf, hardware, npu), **wire_options)
    with patch.object(link, "time", wire), patch.object(monitor, "time", wire):
        yield WiredDevice(system, wire)
