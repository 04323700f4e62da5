"""Both frame parsers, fuzzed: the host's, and the firmware's with ASan and UBSan."""

import random
import shutil
import struct
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from hilt.targets.monitor import firmware
from hilt.targets.monitor.firmware.build import definitions
from hilt.targets.monitor.frames import (
    MAX_DATA,
    REPLY_MARK,
    REQUEST_MARK,
    Command,
    Frame,
    Parser,
    Status,
    encode,
)
from hilt.targets.monitor.system import Bank
from hilt.targets.platforms.corstone.systems import CORSTONE_300

SYSTEM = replace(CORSTONE_300, sram=Bank("SRAM", 0x3100_0000, 0x8000), ddr=Bank("DDR", 0x7000_0000, 0x8000))
MAX_PAYLOAD = MAX_DATA + 4


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    folder, program = Path(firmware.__file__).parent, tmp_path_factory.mktemp("firmware") / "on_host"
    sources = [folder / f"{name}.c" for name in ("crc", "frame", "session", "commands", "port")]
    sources.append(Path(__file__).with_name("firmware_on_host.c"))
    flags = ["-O1", "-g", "-no-pie", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command = ["gcc", *flags, *definitions(SYSTEM, "0" * 16), "-I", folder, *sources, "-o", program]
    subprocess.run(command, check=True, timeout=120)

    def run(stream, *arguments):
        # The firmware has no heap, and the leak check needs ptrace, which containers may forbid.
        environment = {"ASAN_OPTIONS": "detect_leaks=0"}
        done = subprocess.run(
            [program, *arguments], input=stream, capture_output=True, timeout=60, env=environment
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return Parser(REPLY_MARK).feed(done.stdout)

    return run


def random_frame(rng):
    size = rng.choice([rng.randrange(30), rng.randrange(236, 260), rng.randrange(1000), MAX_PAYLOAD])
    alphabet = rng.choice([range(256), range(1, 256), [0], [0, 1, 0xA5, 0x5A, 0xFF]])
    header = rng.getrandbits(8), rng.getrandbits(16), rng.getrandbits(32)
    return Frame(*header, bytes(rng.choices(alphabet, k=size)), rng.getrandbits(8))


def damage(rng, wire):
    """Something that is no longer that frame."""
    at = rng.randrange(2, len(wire) - 2)
    return rng.choice(
        [
            wire[:at] + bytes([wire[at] ^ rng.randint(1, 255)]) + wire[at + 1 :],
            wire[:at] + wire[at + 1 :],
            wire[: at + 1] + wire[at:],
            wire[:at],
            wire[:2] + rng.randbytes(rng.randrange(40)),
            wire[:2] + bytes([rng.randint(1, 255)]) * rng.randrange(4000, 9000),
        ]
    )


def fuzz(seed, mark):
    """A stream, and the frames in it that are whole."""
    rng, stream, whole = random.Random(seed), bytearray(), []
    for _ in range(1000):
        frame = random_frame(rng)
        match rng.randrange(8):
            case 0:
                stream += encode(replace(frame, payload=rng.randbytes(MAX_PAYLOAD + 1)), mark)
            case 1:
                stream += encode(frame, REPLY_MARK if mark == REQUEST_MARK else REQUEST_MARK)
            case 2 | 3 | 4:
                stream += damage(rng, encode(frame, mark))
            case _:
                stream += encode(frame, mark)
                whole.append(frame)
    return bytes(stream), whole


def test_a_frame_is_laid_out_as_documented():
    crc = zlib.crc32(bytes.fromhex("01 03 0201 78563412 110022")).to_bytes(4, "little")
    expected = bytes.fromhex("00 a5 0a 01 03 0201 78563412 11 06 22") + crc + b"\0"
    assert encode(Frame(Command.READ, 0x0102, 0x1234_5678, b"\x11\0\x22", 1), REQUEST_MARK) == expected


@pytest.mark.parametrize("seed", range(3))
def test_host_finds_the_whole_frames_and_no_others(seed):
    stream, whole = fuzz(seed, REPLY_MARK)
    rng, parser, found, at = random.Random(seed), Parser(REPLY_MARK), [], 0
    while at < len(stream):
        size = rng.choice([1, 2, 50, 5000])
        found += filter(None, parser.feed(stream[at : at + size]))
        at += size
    assert found == whole


@pytest.mark.parametrize("seed", range(3))
def test_firmware_finds_the_whole_frames_and_no_others(on_host, seed):
    stream, whole = fuzz(seed, REQUEST_MARK)
    assert on_host(stream, "echo") == whole


@pytest.mark.parametrize("seed", range(3))
def test_firmware_answers_any_request_and_stays_in_its_banks(on_host, seed):
    rng = random.Random(seed)
    edges = [0, MAX_DATA, 0x8000, 1 << 32]
    edges += [edge for bank in (SYSTEM.sram, SYSTEM.ddr) for edge in (bank.base, bank.base + bank.size)]
    requests = [Frame(Command.HELLO, 0, 7, bytes(4))]
    for sequence in range(1, 20_000):
        words = [(rng.choice(edges) + rng.randint(-2, 2)) % (1 << 32) for _ in range(14)]
        size = rng.choice([4, 8, 12, rng.randrange(57)])
        requests.append(Frame(rng.randrange(12), sequence, 7, struct.pack("<14I", *words)[:size]))
    replies = on_host(b"".join(encode(request, REQUEST_MARK) for request in requests))
    assert [reply.sequence for reply in replies] == list(range(len(requests)))
    assert {reply.code for reply in replies} == {Status.OK, Status.BAD_REQUEST, Status.OUT_OF_RANGE}
