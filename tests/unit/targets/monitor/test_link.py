"""The monitor against the real firmware under unicorn, on a wire that misbehaves."""

import random
import zlib
from contextlib import ExitStack
from dataclasses import replace

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.model.memory import Access
from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor import frames
from hilt.targets.monitor.faults import describe_npu_fault
from hilt.targets.monitor.firmware.build import build_firmware
from hilt.targets.monitor.frames import REPLY_MARK, REQUEST_MARK, Command, Frame, Parser, Status, encode
from hilt.targets.monitor.monitor import Monitor, NpuJob, Restarted, Silent
from hilt.targets.platforms.corstone.systems import (
    CORSTONE_300,
    CORSTONE_320_FVP,
    CORSTONE_320_MPS4,
    CORSTONE_320_OLD_FVP,
)
from stand_ins.corstone_maps import FVP_300, FVP_320_11_27, FVP_320_11_32, MPS3_AN552, MPS4_FI101
from stand_ins.wire import wired_device

U55 = Npu("u55", 128)
SRAM, DDR = CORSTONE_300.sram, CORSTONE_300.ddr
STOP = bytes.fromhex("0000ffff")
JOB = NpuJob(DDR.base, len(STOP), 2, 3, (DDR.base, SRAM.base))


@pytest.fixture
def attach():
    with ExitStack() as stack:

        def attach(system=CORSTONE_300, npu=U55, greet=True, **options):
            device = stack.enter_context(wired_device(system, npu, **options))
            return device.connect() if greet else device.monitor, device.wire

        yield attach


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize(
    ("system", "hardware", "npu", "config"),
    [
        (CORSTONE_300, MPS3_AN552, U55, 0x1807),
        (CORSTONE_300, FVP_300, Npu("u65", 256), 0x1000_3008),
        (CORSTONE_320_OLD_FVP, FVP_320_11_27, Npu("u85", 256), 0x2000_0118),
        (CORSTONE_320_FVP, FVP_320_11_32, Npu("u85", 256), 0x2000_0118),
        (CORSTONE_320_MPS4, MPS4_FI101, Npu("u85", 1024), 0x2000_251A),
    ],
)
def test_each_npu_is_identified_and_driven_in_the_drivers_order(attach, system, hardware, npu, config):
    monitor, wire = attach(system, npu, hardware=hardware)
    assert (monitor.identity.build, monitor.identity.npu_config) == (build_firmware(system).build, config)
    wire.machine.npu.runner = lambda stream, memory: None
    wire.machine.cycles_per_job = 0x1234_5678_9ABC
    counts = monitor.run(JOB, 5)
    assert counts["cycles"] == 0x1234_5678_9ABC
    assert "active_cycles" not in counts  # its counter has 32 bits
    assert monitor.run(JOB, 5) == counts


@pytest.mark.parametrize(
    ("system", "hardware", "npu", "beat"),
    [
        (CORSTONE_300, MPS3_AN552, U55, 8),
        (CORSTONE_300, MPS3_AN552, Npu("u65", 256), 16),
        (CORSTONE_320_MPS4, MPS4_FI101, Npu("u85", 1024), 16),
    ],
)
def test_counts_are_the_jobs_alone(attach, system, hardware, npu, beat):
    def move_bytes(stream, memory):
        memory.read(Access(0, 0, (1600 - len(stream),)))
        memory.read(Access(1, 0, (320,)))
        memory.write(Access(1, 0, (4800,)), 1)
        if npu.family == "u85":
            memory.write(Access(0, 0, (64,)), 1)

    monitor, wire = attach(system, npu, hardware=hardware)
    wire.machine.npu.runner, wire.machine.cycles_per_job = move_bytes, 6000
    moved = {"external_read": 1600, "sram_read": 320, "sram_write": 4800}
    moved |= {"external_write": 64} if npu.family == "u85" else {}
    beats = {f"{name}_beats": size // beat for name, size in moved.items()}
    assert monitor.run(JOB, 5) == {"cycles": 6000, "active_cycles": 6000, **beats}


@pytest.mark.parametrize("data", [bytes(range(256)) * 9, bytes(3000), b"\xff" * 3000, b""], ids=len)
def test_any_bytes_arrive_whole(attach, data):
    monitor, wire = attach()
    monitor.write(SRAM.base + 1, data)
    assert wire.machine.memory["sram"][1 : 1 + len(data)].tobytes() == data
    assert monitor.read(SRAM.base + 1, len(data)) == data


def test_fill_and_checksum_span_many_requests(attach):
    monitor, _ = attach()
    monitor.fill(DDR.base + 3, 150_000, 0xA5)
    assert monitor.checksum(DDR.base, 150_005) == zlib.crc32(bytes(3) + b"\xa5" * 150_000 + bytes(2))


@pytest.mark.parametrize(
    "address", [0, SRAM.base - 1, SRAM.base + SRAM.size - 3, CORSTONE_300.data.base, 0xFFFF_FFFE, -1]
)
def test_memory_outside_the_banks_is_refused(attach, address):
    monitor, _ = attach()
    calls = [(monitor.write, b"abcd"), (monitor.read, 4), (monitor.checksum, 4), (monitor.fill, 4, 1)]
    for call, *arguments in calls:
        with pytest.raises(DeviceError, match=r"4 bytes at .* is outside"):
            call(address, *arguments)
    assert monitor.read(SRAM.base + SRAM.size - 4, 4) == bytes(4)


@pytest.mark.parametrize("lingering", [b"", b"half a li", b"\0\x5a\x09ab", noise(9000)], ids=len)
def test_greeting_after_a_missed_banner_and_among_old_bytes(attach, lingering):
    monitor, wire = attach(greet=False)
    assert b"hilt firmware" in wire.machine.feed(b"\0\xa5\x20half a request")
    wire.deliver(lingering)
    assert monitor.greet(5).protocol == frames.PROTOCOL_VERSION
    assert monitor.read(DDR.base, 2) == bytes(2)


def test_valid_replies_of_an_earlier_run_are_rejected(attach):
    earlier, wire = attach()
    wire.machine.memory["ddr"][:4] = 1
    assert earlier.read(DDR.base, 4) == b"\1" * 4
    stale = bytes(wire.transcript)
    wire.machine.memory["ddr"][:4] = 2

    wire.edit_output = lambda data: stale + data if data else b""
    later = Monitor(wire, "later")
    later.greet(5)
    assert later.read(DDR.base, 4) == b"\2" * 4  # The same sequence number as the stale reply.


def test_a_request_whose_reply_is_lost_is_executed_once(attach):
    monitor, wire = attach()
    monitor.write(DDR.base, STOP)
    lost = []
    wire.edit_output = lambda data: data if len(lost) == 2 or not data else lost.append(data) or b""
    monitor.run(JOB, 30)
    assert (len(lost), wire.machine.jobs) == (2, 1)


def test_a_request_that_comes_again_after_a_later_one_is_ignored(attach):
    _, wire = attach(greet=False)
    address = DDR.base.to_bytes(4, "little")
    requests = [(Command.HELLO, bytes(4)), (Command.WRITE, address + b"\1"), (Command.WRITE, address + b"\2")]
    sent = [
        encode(Frame(code, (0xFFFE + index) & 0xFFFF, 7, payload), REQUEST_MARK)
        for index, (code, payload) in enumerate(requests)
    ]
    wire.machine.feed(b"".join(sent))
    assert wire.machine.feed(sent[1]) == b""
    assert wire.machine.memory["ddr"][0] == 2


def test_a_reset_is_reported_until_the_next_greeting(attach):
    monitor, wire = attach()
    wire.machine.reset()
    for call in (lambda: monitor.write(DDR.base, b"x"), lambda: monitor.run(JOB, 5)):
        with pytest.raises(Restarted):
            call()
    monitor.greet(5)
    assert monitor.read(DDR.base, 1) == b"\0"


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ("fault", r"bus fault on port AXI1, channel 2 \(reading weights\).*at byte 64"),
        ("hang", r"did not finish in 5 s, and was reset \(STATUS 0x00000001"),
    ],
)
def test_npu_trouble_is_decoded_and_the_next_job_runs(attach, behaviour, message):
    monitor, wire = attach()
    monitor.write(DDR.base, STOP)
    wire.machine.npu_behaviour = behaviour
    with pytest.raises(DeviceError, match=message):
        monitor.run(JOB, 5)
    assert wire.now < 6
    assert not wire.machine.npu.running
    wire.machine.npu_behaviour = "work"
    assert monitor.run(JOB, 5)["cycles"] == wire.machine.cycles_per_job


@pytest.mark.parametrize(
    ("status", "product", "words"),
    [
        (0x20, 0, None),
        (0x00, 0, "it stopped before the end of the command stream"),
        (0xA0, 1, "weight decoder fault"),
        (0xA0, 2, None),
        (0x230, 2, "command stream parse error, branch fault"),
        (0x8804, 2, "bus fault on port EXT, channel 8"),
    ],
)
def test_status_is_read_by_product(status, product, words):
    assert describe_npu_fault(status, product << 28) == words


def test_cpu_faults_are_decoded_and_the_next_command_works(attach):
    monitor, _ = attach()
    for _ in range(3):
        with pytest.raises(DeviceError, match=r"precise bus error at address 0x5f000000 \(PC 0x1000"):
            monitor.greet(5, npu_base=0x5F00_0000)
        assert monitor.read(DDR.base, 1) == b"\0"


def test_a_late_npu_in_plain_memory_is_not_taken_for_done(attach):
    monitor, wire = attach()
    page = wire.machine.memory["ddr"][0x1000:0x2000].view("<u4")
    page[[0, 1, 9, 10]] = 0x1010_4201, 0x22, 1, 0x1807  # ID, the last job's STATUS, PROT, CONFIG
    monitor.greet(5, npu_base=DDR.base + 0x1000)
    with pytest.raises(DeviceError, match="did not come out of reset"):
        monitor.run(JOB, 1)
    page[1] = 0
    monitor.greet(5)
    with pytest.raises(DeviceError, match="did not finish"):
        monitor.run(JOB, 1)


def test_firmware_of_another_version_is_recognised(attach):
    monitor, wire = attach(greet=False)
    wire.machine.feed(b"")
    wire.edit_output = lambda data: b"".join(
        encode(replace(frame, version=9), REPLY_MARK) for frame in Parser(REPLY_MARK).feed(data)
    )
    identity = monitor.greet(5)
    assert (identity.build, identity.protocol) == (build_firmware(CORSTONE_300).build, 9)
    with pytest.raises(DeviceError, match=r"protocol version 9.*hilt flash"):
        monitor.read(DDR.base, 1)


def test_a_host_of_another_version_learns_the_build_and_no_more(attach):
    _, wire = attach()
    requests = [Frame(Command.HELLO, 1, 7, b"anything", 9), Frame(Command.READ, 2, 7, bytes(8), 9)]
    output = wire.machine.feed(b"".join(encode(request, REQUEST_MARK) for request in requests))
    build = build_firmware(CORSTONE_300).build.encode()
    assert Parser(REPLY_MARK).feed(output) == [
        Frame(Status.OK, 1, 7, build),
        Frame(Status.OTHER_VERSION, 2, 7),
    ]


@pytest.mark.parametrize(("chatter", "message"), [(b"", "sent nothing"), (b"Cmd> \0", "Cmd> ")])
def test_silence_and_chatter_end_at_the_deadline(attach, chatter, message):
    monitor, wire = attach(greet=False)
    wire.edit_output = lambda data: chatter
    with pytest.raises(Silent, match=message):
        monitor.greet(3)
    assert wire.now == pytest.approx(3, abs=0.1)


def test_a_dead_simulator_is_noticed_before_the_deadline(attach):
    def check_alive():
        if wire.now > 1:
            raise DeviceError("it exited")

    _, wire = attach(greet=False)
    wire.edit_output = lambda data: b""
    with pytest.raises(DeviceError, match="it exited"):
        Monitor(wire, "simulator", check_alive).greet(60)
    assert wire.now < 1.2


@pytest.mark.parametrize("bytes_per_s", [100, 960, 11520, 1_000_000])
def test_a_clean_link_of_any_speed_gets_no_transfer_twice(attach, bytes_per_s):
    monitor, wire = attach(bytes_per_s=bytes_per_s)
    wire.sleep(5)
    monitor.read(DDR.base, 1)  # Greetings were repeated while the banner came.
    data, overruns, before = noise(12_000), wire.overruns, monitor.bytes_sent + monitor.bytes_received
    monitor.write(DDR.base, data)
    assert monitor.read(DDR.base, len(data)) == data
    assert wire.overruns == overruns
    assert 2 * len(data) / (monitor.bytes_sent + monitor.bytes_received - before) > 0.95


def test_frames_shrink_until_they_get_through(attach):
    monitor, wire = attach(fault_rate=1 / 150)
    data = noise(6000)
    monitor.write(DDR.base, data)
    assert monitor.read(DDR.base, len(data)) == data
    assert wire.faults > 100
