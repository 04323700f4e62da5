"""The offsets and words here are those of Arm's core driver, not the names of the code under test."""

import struct

import numpy as np
import pytest

from hilt.targets.ethosu.npu import NPUS, Npu
from hilt.targets.ethosu.strict_registers import SequenceError, StrictRegisters
from hilt.targets.platforms.corstone.systems import CORSTONE_300

U55, U65, U85 = Npu("u55", 128), Npu("u65", 256), Npu("u85", 256)
SRAM, DDR, DTCM = 0x3100_0000, 0x7000_0000, 0x3000_0000
# A DMA of 16 bytes from region 0 to region 1, and STOP.
COPY = struct.pack("<9I", 0x0000_0130, 0x0001_0131, 0x4030, 0, 0x4031, 0, 0x4032, 16, 0x0010)
STOP = struct.pack("<I", 0xFFFF_0000)
DATA = bytes(range(16))


class Bench:
    def __init__(self, npu=U55, stream=COPY + STOP):
        self.sram, self.ddr = np.zeros(4096, np.uint8), np.zeros(4096, np.uint8)
        self.ddr[: len(stream)] = list(stream)
        self.ddr[256:272] = list(DATA)
        self.log = []
        memory = {CORSTONE_300.sram: self.sram, CORSTONE_300.ddr: self.ddr}
        self.npu = StrictRegisters(npu, memory, self.log.append)
        limits = {0x40: 0, 0x44: 0, 0x48: 4, 0x4C: 4}
        if npu.family == "u85":
            limits |= {0x50: 0x20F0B, 0x54: 0x21F3F, 0x38: 0}
        queue = {0x10: DDR} if npu.family == "u55" else {0x10: DDR, 0x14: 0}
        self.writes = {**limits, 0x08: 0, **queue, 0x20: len(stream), 0x1C: 2}
        self.writes |= {0x80: DDR + 256, 0x88: SRAM, 0x3C: 0b0011}

    def reset(self, level=1):
        self.npu.write(0x0C, level)
        while self.npu.read(0x04) & 8:
            pass

    def start(self, changes=()):
        for offset, value in (self.writes | dict(changes)).items():
            if value is not None:
                self.npu.write(offset, value)
        self.npu.write(0x08, 1)

    def run(self, changes=()):
        self.reset()
        self.start(changes)
        assert self.npu.read(0x04) == 1
        self.npu.finish()
        return self.npu.read(0x04)


@pytest.mark.parametrize("npu", NPUS, ids=lambda npu: npu.name)
def test_config_names_the_npu(npu):
    config = Bench(npu).npu.read(0x28)
    assert (("u55", "u65", "u85")[config >> 28], 1 << (config & 15)) == (npu.family, npu.macs)


@pytest.mark.parametrize("npu", [U55, U65])
def test_job_runs(npu):
    bench = Bench(npu)
    assert bench.run() == 0x22
    assert bench.sram[:16].tobytes() == DATA
    bench.npu.write(0x08, 2)
    assert bench.npu.read(0x04) == 0x20


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({0x44: None}, "before the AXI limits"),
        ({0x08: None}, "before CMD"),
        ({0x20: None}, "before QBASE, QSIZE and QCONFIG"),
        ({0x3C: None}, "started before REGIONCFG"),
        ({0x90: SRAM}, "after REGIONCFG"),
        ({0x14: 0}, "no register to write at 0x14"),
        ({0x88: SRAM + 8}, "not a multiple of 16"),
        ({0x10: DDR + 4}, "not a multiple of 16"),
    ],
)
def test_departure_from_the_drivers_order(changes, complaint):
    with pytest.raises(SequenceError, match=complaint):
        Bench().run(changes)


def test_each_job_needs_a_finished_secure_reset():
    bench = Bench()
    bench.run()
    with pytest.raises(SequenceError, match="without a reset"):
        bench.start()
    bench.npu.write(0x0C, 1)
    with pytest.raises(SequenceError, match="end of the reset"):
        bench.start()
    bench.reset(level=3)
    with pytest.raises(SequenceError, match="secure and privileged"):
        bench.start()


@pytest.mark.parametrize(
    ("npu", "changes", "port", "channel", "reason"),
    [
        (U55, {0x10: DTCM}, 1, 0, "reaches no memory at 0x30000000"),
        (U55, {0x88: DTCM}, 0, 8, "reaches no memory at 0x30000000"),
        (U55, {0x88: DDR + 512, 0x3C: 0b1011}, 1, 8, "can only read"),
        (U55, {0x88: SRAM + 4096}, 0, 8, "writes bytes 0 to 15 of region 1"),
        (U65, {0x3C: 0b1011}, 1, 8, "SRAM at 0x31000000 is not behind the AXI1 port"),
        (U85, {0x1C: 1}, 0, 0, "DDR at 0x70000000 is not behind the SRAM port"),
    ],
)
def test_bus_fault(npu, changes, port, channel, reason):
    bench = Bench(npu)
    assert bench.run(changes) == 0x6 | port << 11 | channel << 12
    assert reason in bench.log[0]


def test_u65_writes_ddr_through_axi1():
    bench = Bench(U65)
    assert bench.run({0x88: DDR + 512, 0x3C: 0b1011}) == 0x22
    assert bench.ddr[512:528].tobytes() == DATA


def test_unknown_command_is_a_parse_error_at_its_offset():
    bench = Bench(stream=COPY + struct.pack("<I", 0x03FF) + STOP)
    assert bench.run() == 0x12
    assert bench.npu.read(0x18) == len(COPY)
    assert "unknown command 0x03ff" in bench.log[0]
