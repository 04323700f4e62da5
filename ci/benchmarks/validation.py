"""The bytes on a board's wire for each level of `hilt validate`. `ci/bench-validate` prints them.

hilt's own host code talks to a device that keeps memory and answers at once. It computes nothing: its outputs
are always the ones that hilt expects, as a sound board's are.
"""

import struct
import sys
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from serial import SerialBase

from benchmarks.link import engine_on
from hilt.fixtures import zoo
from hilt.harness import UnsupportedModel, connect
from hilt.harness.validate import suite
from hilt.harness.validate.bench import Bench
from hilt.harness.validate.levels import quick_tests, types_of
from hilt.passes.frontends.tosa.open import open_tosa
from hilt.targets.monitor.frames import REPLY_MARK, REQUEST_MARK, Command, Frame, Parser, encode
from hilt.targets.monitor.monitor import Monitor
from hilt.targets.platforms.corstone.systems import CORSTONE_300
from stand_ins.wire import WiredDevice

BYTES_PER_S = 11_520
SRAM, DDR = CORSTONE_300.banks


class IdealBoard(SerialBase):
    def __init__(self):
        super().__init__()
        self.is_open, self._parser, self._waiting = True, Parser(REQUEST_MARK), b""
        self._memory = {bank: np.zeros(bank.size, np.uint8) for bank in (SRAM, DDR)}

    @property
    def in_waiting(self):
        return len(self._waiting)

    def read(self, size=1):
        data, self._waiting = self._waiting[:size], self._waiting[size:]
        return data

    def write(self, data):
        for request in self._parser.feed(data):
            payload = self._answer(request.code, request.payload)
            self._waiting += encode(Frame(0, request.sequence, request.run, payload), REPLY_MARK)

    def close(self):
        pass

    def _answer(self, command, payload):
        address, size, third = struct.unpack("<3I", payload[:12].ljust(12, b"\0"))
        bank = SRAM if address < DDR.base else DDR
        memory = self._memory[bank][max(0, address - bank.base) :]
        match command:
            case Command.HELLO:
                return bytes(16) + struct.pack(
                    "<6I", 0x1010_4201, 0x1807, SRAM.base, SRAM.size, DDR.base, DDR.size
                )
            case Command.WRITE:
                memory[: len(payload) - 4] = np.frombuffer(payload[4:], np.uint8)
            case Command.READ:
                return memory[:size].tobytes()
            case Command.CHECKSUM:
                return struct.pack("<I", zlib.crc32(memory[:size], third))
            case Command.START_JOB:
                self._memory[SRAM][:] = 1
            case Command.POLL_JOB:
                return struct.pack("<12I", 3, 0x20, *[0] * 10)
        return b""


class Meter:
    def __init__(self):
        device = WiredDevice(CORSTONE_300, IdealBoard())
        self._monitor: Monitor = device.monitor
        self._engine = engine_on(device)

    def bytes_for(self, segment, inputs, *, has_digests):
        """Those on the wire, and those of outputs that stayed on the device."""
        before = self._monitor.bytes_sent + self._monitor.bytes_received
        sizes = [int(np.prod(port.shape)) * port.device_dtype.itemsize for port in segment.outputs]
        stored = [port.to_device(inputs[port.position]) for port in segment.inputs]
        with self._engine.expecting([np.ones(size, np.uint8) for size in sizes if has_digests]):
            self._engine.run(segment, stored)
        wire = self._monitor.bytes_sent + self._monitor.bytes_received - before
        return Counter(tests=1, wire=wire, spared=sum(sizes) * has_digests)


def measure(operators):
    """By level, its totals and the operators and types that have reached the device."""
    totals, covered, meter = {"quick": Counter(), "full": Counter()}, {"quick": set(), "full": set()}, Meter()
    with connect("corstone-300:model") as target:
        for name in zoo.NAMES if "zoo" in operators else ():
            case = zoo.build(name)
            with suppress(UnsupportedModel):
                (segment,) = target.deploy(
                    case.model, *case.inputs, calibration=case.calibration
                ).program.segments
                cost = meter.bytes_for(segment, case.inputs, has_digests=False)
                for total in totals.values():
                    total.update(cost)
        for operator in (each for each in operators if each != "zoo"):
            tests, costs = suite.tests_of(operator), {}
            for name in tests.names(suite.PROFILE):
                if Bench(target).reaches_device(test := tests[name]):
                    segment = open_tosa(Path(f"{name}.tosa"), test.graph).segment
                    inputs = [
                        x.astype(port.dtype) for x, port in zip(test.inputs, segment.inputs, strict=True)
                    ]
                    costs[name] = meter.bytes_for(segment, inputs, has_digests=True)
            quick = quick_tests(tests, suite.PROFILE, lambda test, costs=costs: test.name in costs)
            for level, names in (("quick", set(quick)), ("full", costs)):
                for name in costs.keys() & names:
                    totals[level].update(costs[name])
                    covered[level].add((operator, types_of(name)))
    return totals, covered


if __name__ == "__main__":
    totals, covered = measure(sys.argv[1:] or ["zoo", *suite.operators()])
    print("| Level | Tests on the device | Operators by types | On the wire | Time | Spared by digests |")
    print("|---|---|---|---|---|---|")
    for level, total in totals.items():
        wire, spared = (f"{total[key] / 1e6:.1f} MB" for key in ("wire", "spared"))
        minutes = total["wire"] / BYTES_PER_S / 60
        counts = f"{total['tests']:,} | {len(covered[level])}"
        print(f"| {level} | {counts} | {wire} | {minutes:.0f} min | {spared} |")
