"""The firmware's commands, as the host calls them."""

import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from serial import SerialBase

from hilt.passes.base.lanes import pause

from ..errors import DeviceError, ProgramFault
from .faults import describe_cpu_fault, describe_npu_fault
from .frames import PROTOCOL_VERSION, Command, Frame, Status
from .link import FrameTooLong, Link, Silent
from .progress import progress_bar
from .semihosting import SemihostedPort
from .system import Banks

__all__ = ["Identity", "Monitor", "NpuJob", "Restarted", "Silent"]

_BUILD_SIZE = 16
_FILE_PIECE = 1 << 20
_FILE_CURE = "Make room in the temporary folder, or set TMPDIR"
_EVENTS = (
    "active_cycles",
    "sram_read_beats",
    "sram_write_beats",
    "external_read_beats",
    "external_write_beats",
)

# The firmware is deaf while it fills or sums memory, so it is given a little at a time.
_WORK_SIZE = 64 * 1024
_WORK_PER_COST = 64


class Restarted(DeviceError):
    """The device was reset since the greeting, so its memory is not to be trusted."""


@dataclass(frozen=True)
class Identity:
    build: str
    protocol: int
    npu_id: int
    npu_config: int
    banks: Banks
    """These three are all zeros if the firmware speaks another protocol version."""


@dataclass(frozen=True)
class NpuJob:
    stream_address: int
    stream_size: int
    qconfig: int
    regioncfg: int
    bases: tuple[int, ...]


class _Phase(IntEnum):
    IDLE = 0
    RESETTING = 1
    RUNNING = 2
    ENDED = 3


class _Report(NamedTuple):
    phase: int
    status: int
    qread: int
    prot: int
    cycles_low: int
    cycles_high: int
    counted: int
    """A bit for each of the events that has a true count."""

    events: tuple[int, ...]

    @property
    def counts(self) -> dict[str, int]:
        events = {name: self.events[n] for n, name in enumerate(_EVENTS) if self.counted >> n & 1}
        return {"cycles": self.cycles_high << 32 | self.cycles_low, **events}


class Monitor:
    """`port` comes from `open_port`. `check_alive` is called while waiting, and may raise a DeviceError."""

    identity: Identity
    """Set by `greet`."""

    patience_s = 10.0
    """How long a request may go unanswered. A link that is known to be slow gets longer."""

    longest_poll_gap_s = 0.1

    def __init__(self, port: SerialBase, label: str, check_alive: Callable[[], None] = lambda: None) -> None:
        self.label = label
        self.payload_sent = self.payload_received = 0
        """Bytes of memory written and read, each counted once."""

        self._link, self._check_alive = Link(port, label, check_alive), check_alive
        self._data_file = port.data if isinstance(port, SemihostedPort) else None
        self._npu_base = 0

    @property
    def bytes_sent(self) -> int:
        return self._link.bytes_sent

    @property
    def bytes_received(self) -> int:
        return self._link.bytes_received

    def greet(self, timeout_s: float, npu_base: int | None = None) -> Identity:
        """Starts a new session, and stops any job that an earlier one left. `npu_base` is remembered."""
        if npu_base is not None:
            self._npu_base = npu_base
        self._link.begin_run()
        reply = self._link.exchange(Command.HELLO, _words(self._npu_base), timeout_s)
        words: tuple[int, ...] = (0,) * 6
        if reply.version == PROTOCOL_VERSION:
            words = self._unpack(self._accept(reply, "greeting")[_BUILD_SIZE:], len(words))
        build = reply.payload[:_BUILD_SIZE].decode("ascii", "replace")
        self.identity = Identity(build, reply.version, words[0], words[1], Banks.of(*words[2:]))
        return self.identity

    def write(self, address: int, data: bytes) -> None:
        def write_piece(offset: int, size: int) -> None:
            piece = data[offset : offset + size]
            if self._data_file:
                with self._file_errors():
                    self._data_file.write_bytes(piece)
                self._ask(Command.LOAD, _words(address + offset, size), doing)
            else:
                self._ask(Command.WRITE, _words(address + offset) + piece, doing, data_size=size)
            self.payload_sent += size

        doing = self._describe("writing", address, len(data))
        self._transfer("sending", len(data), write_piece)

    def ensure(self, address: int, data: bytes) -> None:
        """Write what may be there already. Asking holds across resets and other users, as no record would."""
        if not self.holds(address, data):
            self.write(address, data)

    def holds(self, address: int, data: bytes) -> bool:
        """By its CRC. Never on a simulator with files, which moves one faster than its CPU sums it."""
        return not self._data_file and self.checksum(address, len(data)) == zlib.crc32(data)

    def read(self, address: int, size: int) -> bytes:
        def read_piece(offset: int, size: int) -> None:
            if self._data_file:
                self._ask(Command.STORE, _words(address + offset, size), doing)
                with self._file_errors():
                    piece = self._data_file.read_bytes()
            else:
                piece = self._ask(Command.READ, _words(address + offset, size), doing, data_size=size)
            data.extend(self._sized(piece, size))
            self.payload_received += size

        data = bytearray()
        doing = self._describe("reading", address, size)
        self._transfer("receiving", size, read_piece)
        return bytes(data)

    def fill(self, address: int, size: int, byte: int) -> None:
        doing = self._describe("filling", address, size)
        if self._data_file:
            self.write(address, bytes([byte]) * size)
            return
        for start, length in _work_pieces(address, size):
            self._ask(Command.FILL, _words(start, length, byte), doing, work=length // _WORK_PER_COST)

    def checksum(self, address: int, size: int) -> int:
        """What `zlib.crc32` gives for that memory."""
        doing = self._describe("summing", address, size)
        crc = 0
        for start, length in _work_pieces(address, size):
            answer = self._ask(
                Command.CHECKSUM, _words(start, length, crc), doing, work=length // _WORK_PER_COST
            )
            (crc,) = self._unpack(answer, 1)
        return crc

    def run(self, job: NpuJob, timeout_s: float) -> dict[str, int]:
        """What the NPU has counted, by the names of `metrics`. A job that passes its deadline is stopped."""
        began = time.monotonic()
        deadline = began + timeout_s
        words = _words(job.stream_address, job.stream_size, job.qconfig, job.regioncfg, *job.bases)
        self._ask_about_job(Command.START_JOB, words, deadline)
        while (report := self._report(Command.POLL_JOB, deadline)).phase != _Phase.ENDED:
            self._check_alive()  # QEMU's NPU is a process of its own
            now = time.monotonic()
            if now >= deadline:
                report = self._report(Command.ABORT_JOB, deadline)
                break
            pause(min((now - began) / 4, self.longest_poll_gap_s, deadline - now))

        where = f"STATUS {report.status:#010x}, at byte {report.qread} of {job.stream_size} of the stream"
        if report.phase == _Phase.RESETTING:
            raise DeviceError(
                f"{self.label}: the NPU did not come out of reset, at the CPU's security level, in "
                f"{timeout_s:g} s (STATUS {report.status:#010x}, PROT {report.prot:#x})."
            )
        if report.phase != _Phase.ENDED:
            raise ProgramFault(
                f"{self.label}: the NPU did not finish in {timeout_s:g} s, and was reset ({where}). "
                "It hung, or the model needs a longer timeout."
            )
        if fault := describe_npu_fault(report.status, self.identity.npu_config):
            raise ProgramFault(f"{self.label}: NPU fault: {fault} ({where}).")
        return report.counts

    def require_protocol(self, version: int) -> None:
        if version != PROTOCOL_VERSION:
            raise DeviceError(
                f"{self.label} runs firmware with protocol version {version}, and this hilt speaks "
                f"version {PROTOCOL_VERSION}. Run `hilt flash`; for a port of your own, first write "
                "its sources again with `hilt firmware`, and build it."
            )

    def close(self) -> None:
        self._link.close()

    def _transfer(self, verb: str, size: int, move_piece: Callable[[int, int], None]) -> None:
        with progress_bar(f"{self.label}: {verb}", size) as advance:
            offset = 0
            while offset < size:
                length = min(size - offset, _FILE_PIECE if self._data_file else self._link.pacing.data_limit)
                try:
                    move_piece(offset, length)
                except FrameTooLong:
                    continue
                offset += length
                advance(length)

    @contextmanager
    def _file_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(f"{self.label}: cannot use the link's file: {error}. {_FILE_CURE}.") from error

    def _report(self, command: Command, deadline: float) -> _Report:
        words = self._unpack(self._ask_about_job(command, b"", deadline), 7 + len(_EVENTS))
        return _Report._make([*words[:7], words[7:]])

    def _ask_about_job(self, command: Command, payload: bytes, deadline: float) -> bytes:
        # A simulator may stop its CPU for as long as it computes the NPU's job.
        patience_s = max(self.patience_s, deadline - time.monotonic())
        try:
            reply = self._link.exchange(command, payload, patience_s)
        except Silent as error:
            raise Silent(f"{error} The NPU had a job, which timed out.") from error
        return self._accept(reply, "running the NPU")

    def _ask(self, command: Command, payload: bytes, doing: str, data_size: int = 0, work: int = 0) -> bytes:
        reply = self._link.exchange(command, payload, self.patience_s, data_size=data_size, work=work)
        return self._accept(reply, doing)

    def _accept(self, reply: Frame, doing: str) -> bytes:
        if reply.code == Status.UNKNOWN_RUN:
            raise Restarted(f"{self.label} was reset since it was greeted (found while {doing}).")
        self.require_protocol(reply.version)
        match reply.code:
            case Status.OK:
                return reply.payload
            case Status.CPU_FAULT:
                cause = f"CPU fault: {describe_cpu_fault(*self._unpack(reply.payload, 5))}"
            case Status.OUT_OF_RANGE:
                sram, sram_size, ddr, ddr_size = self._unpack(reply.payload, 4)
                cause = (
                    f"the range is outside SRAM ({sram_size} bytes at {sram:#010x}) "
                    f"and DDR ({ddr_size} bytes at {ddr:#010x})"
                )
            case Status.NO_NPU:
                cause = (
                    f"no Ethos-U55, U65 or U85 is there (ID {self.identity.npu_id:#010x}, "
                    f"CONFIG {self.identity.npu_config:#010x})"
                )
            case Status.NO_FILE:
                cause = f"the simulator cannot read or write the link's file. {_FILE_CURE}"
            case _:
                cause = f"the firmware refused the request as malformed (status {reply.code})"
        raise DeviceError(f"{self.label}, while {doing}: {cause}.")

    def _describe(self, verb: str, address: int, size: int) -> str:
        doing = f"{verb} {size} bytes at {address:#010x}"
        if not 0 <= address <= address + size <= 1 << 32:
            raise DeviceError(f"{self.label}, while {doing}: the range is outside the 32-bit address space.")
        return doing

    def _sized(self, payload: bytes, size: int) -> bytes:
        if len(payload) != size:
            raise DeviceError(f"{self.label} answered with {len(payload)} bytes where {size} were due.")
        return payload

    def _unpack(self, payload: bytes, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self._sized(payload, 4 * count))


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def _work_pieces(address: int, size: int) -> Iterator[tuple[int, int]]:
    for offset in range(0, size, _WORK_SIZE):
        yield address + offset, min(_WORK_SIZE, size - offset)
