"""Counts the bytes of two inferences on a clean wire. `ci/bench-link` prints them."""

from dataclasses import dataclass

import numpy as np

from hilt.targets.corstone.engine import CorstoneEngine
from hilt.targets.corstone.systems import CORSTONE_300
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.settings import default_settings
from hilt.targets.tosa_reference import run_tosa
from support.tosa_builder import Builder
from support.tosa_cases import weighted
from support.wire import wired_device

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
    return b.program(y), b.arrays[0]


def engine_on(device):
    return CorstoneEngine("corstone-300:wire", NPU, device, default_settings(NPU), timeout_s=30)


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


if __name__ == "__main__":
    first, second, input_size = measure()
    print(f"The input has {input_size:,} bytes.\n")
    print("| Inference | Payload sent | Payload received | On the wire | Payload share | At 115200 baud |")
    print("|---|---|---|---|---|---|")
    for name, t in (("First", first), ("Second", second)):
        counts = f"{t.payload_sent:,} | {t.payload_received:,} | {t.wire_bytes:,}"
        print(f"| {name} | {counts} | {t.payload_share:.1%} | {t.seconds:.1f} s |")
