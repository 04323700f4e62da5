"""The bytes of two inferences on a clean wire, and the speed of QEMU's links. `ci/bench-link` prints them."""

import random
import statistics
import time
from dataclasses import dataclass

import numpy as np

from hilt.targets.ethosu.npu import Npu
from hilt.targets.formats.tosa.reference import run_tosa
from hilt.targets.monitor.engine import FirmwareEngine
from hilt.targets.platforms.corstone.keys import QemuEntry
from hilt.targets.platforms.corstone.qemu.device import QemuDevice
from hilt.targets.platforms.corstone.systems import CORSTONE_300
from hilt.targets.registry import resolve
from stand_ins.wire import wired_device
from support.tosa_builder import Builder
from support.tosa_cases import weighted

NPU = Npu("u55", 128)


@dataclass(frozen=True)
class Traffic:
    payload_sent: int
    payload_received: int
    wire_bytes: int
    seconds: float

    @property
    def payload_share(self):
        return (self.payload_sent + self.payload_received) / self.wire_bytes


def convolution(shape, channels, seed=0):
    """A 3x3 convolution as a program, and an input for it."""
    b = Builder(seed)
    x = b.input(shape)
    attributes = ([1, 1, 1, 1], [1, 1], [1, 1])
    y = weighted(b, "CONV2D", x, (channels, 3, 3, shape[3]), 9 * shape[3], attributes, (*shape[:3], channels))
    return b.segment(y), b.arrays[0]


def engine_on(device):
    class OnWire(FirmwareEngine):
        def device(self):
            return device

    return OnWire(resolve("corstone-300:model"))


def measure():
    """The traffic of a first inference with its greeting, that of a second, and the size of an input."""
    program, x = convolution((1, 16, 12, 48), 64)
    with wired_device(CORSTONE_300, NPU) as device:
        engine, monitor = engine_on(device), device.monitor

        def totals():
            wire_bytes = monitor.bytes_sent + monitor.bytes_received
            return monitor.payload_sent, monitor.payload_received, wire_bytes, device.wire.now

        def infer(x):
            before = totals()
            np.testing.assert_array_equal(engine.run(program, [x]).outputs, run_tosa(program, [x]))
            return Traffic(*(now - then for now, then in zip(totals(), before, strict=True)))

        return infer(x), infer(~x), x.nbytes


def speeds_on_qemu(link, size, repeats=3):
    """The median bytes a second to the device, and from it."""
    device = QemuDevice("QEMU", NPU, QemuEntry(platform="corstone-300", engine="qemu", link=link))
    try:
        monitor, seconds = device.connect(), []
        for seed in range(repeats):
            data, began = random.Random(seed).randbytes(size), time.perf_counter()
            monitor.write(device.system.ddr.base, data)
            written = time.perf_counter()
            assert monitor.read(device.system.ddr.base, size) == data
            seconds.append((written - began, time.perf_counter() - written))
    finally:
        device.disconnect()
    return [size / statistics.median(each) for each in zip(*seconds, strict=True)]


def print_speeds():
    print("\n| Bytes | Direction | UART, kB/s | Semihosting, kB/s | Ratio |\n|---|---|---|---|---|")
    for size in (16 << 10, 256 << 10):
        speeds = zip(speeds_on_qemu("uart", size), speeds_on_qemu("semihosting", size), strict=True)
        for direction, (slow, fast) in zip(("To the device", "From the device"), speeds, strict=True):
            print(f"| {size:,} | {direction} | {slow / 1e3:,.0f} | {fast / 1e3:,.0f} | {fast / slow:,.0f} |")


if __name__ == "__main__":
    first, second, input_size = measure()
    print(f"The input has {input_size:,} bytes.\n")
    print("| Inference | Payload sent | Payload received | On the wire | Payload share | At 115200 baud |")
    print("|---|---|---|---|---|---|")
    for name, t in (("First", first), ("Second", second)):
        counts = f"{t.payload_sent:,} | {t.payload_received:,} | {t.wire_bytes:,}"
        print(f"| {name} | {counts} | {t.payload_share:.1%} | {t.seconds:.1f} s |")
    print_speeds()
