"""An Ethos-U's registers and counters, typed from the headers of Arm's core driver and not from hilt's.

It takes only the order of writes that the driver uses. hilt's Ethos-U model does the arithmetic.
"""

import math
import re
from collections import Counter

from hilt.targets.ethosu.model import Fault, Memory, run_stream
from hilt.targets.ethosu.payload import StreamError

# Product, ID after reset, bytes in a beat of its buses, offset of the PMU, and event counters.
_FAMILIES = {
    "u55": (0, 0x1010_4201, 8, 0, 4),
    "u65": (1, 0x1006_6001, 16, 0, 4),
    "u85": (2, 0x2000_7001, 16, 0x1000, 8),
}
# Bits 15:4 of CONFIG: the stream's version, and SHRAM or the numbers of ports and weight decoders.
_SIZES = {
    "u55": {32: 0x100, 64: 0x100, 128: 0x180, 256: 0x300},
    "u65": {256: 0x300, 512: 0x600},
    "u85": {128: 0x011, 256: 0x011, 512: 0x111, 1024: 0x251, 2048: 0x261},
}
_CYCLE, _IDLE, _ACTIVE = 17, 32, 35
_BEATS = {("read", 0): 130, ("write", 0): 135, ("read", 1): 386, ("write", 1): 391}
_CYCLE_COUNTER = 31


class DriverOrderError(Exception):
    """The firmware did something that Arm's driver does not."""


class Pmu:
    """Offsets are the U55's. Its cycle counter runs freely unless PMCCNTR_CFG ties it to events."""

    def __init__(self, counters):
        self._counters = counters
        self._written, self._counts = {}, Counter()
        self._enabled = self._overflowed = 0
        self._has_started = False

    def read(self, offset):
        if offset in (0x1A0, 0x1A4):
            return self._counts[_CYCLE_COUNTER] >> 8 * (offset - 0x1A0) & 0xFFFF_FFFF
        if 0x300 <= offset < 0x300 + 4 * self._counters:
            return self._counts[(offset - 0x300) // 4]
        return {0x184: self._enabled, 0x18C: self._overflowed}.get(offset, self._written.get(offset, 0))

    def write(self, offset, value):
        if offset == 0x180:
            for counter in [*range(self._counters)] * (value >> 1 & 1) + [_CYCLE_COUNTER] * (value >> 2 & 1):
                del self._counts[counter]
            self._written[offset] = value & 1
        elif offset in (0x184, 0x188):
            self._enabled = self._enabled | value if offset == 0x184 else self._enabled & ~value
        elif offset == 0x190:
            self._overflowed &= ~value
        elif offset == 0x1A8 or 0x380 <= offset < 0x380 + 4 * self._counters:
            self._written[offset] = value
        else:
            raise DriverOrderError(f"the PMU has no register to write at {offset:#x}")

    def elapse(self, events):
        """`events` counts each event over a time in which the NPU was either idle or active."""
        if not self._written.get(0x180):
            return
        stop, start = divmod(self._written.get(0x1A8, 0), 1 << 16)
        self._has_started = not events.get(stop) and (self._has_started or bool(events.get(start)))
        gains = {n: events.get(self._written.get(0x380 + 4 * n), 0) for n in range(self._counters)}
        gains[_CYCLE_COUNTER] = events[_CYCLE] if self._has_started or not start else 0
        for counter, gain in gains.items():
            if self._enabled >> counter & 1:
                size = 1 << (48 if counter == _CYCLE_COUNTER else 32)
                carry, self._counts[counter] = divmod(self._counts[counter] + gain, size)
                self._overflowed |= bool(carry) << counter


class NpuStandIn:
    """`memories` maps "sram" and "ddr" to a base and the bytes there. A started job runs on `finish`."""

    level = 1
    """What PROT must show: privileged, and with 2 added non-secure."""

    def __init__(self, npu, memories, log):
        self.npu, self._memories, self._log = npu, memories, log
        self.runner = lambda stream, memory: run_stream(stream, npu, memory)
        product, self._id, self._beat, self._pmu_at, self._counters = _FAMILIES[npu.family]
        self._config = product << 28 | _SIZES[npu.family][npu.macs] << 4 | int(math.log2(npu.macs))
        self.span = 0x1000 + self._pmu_at
        high = npu.family != "u55"
        self._stages = {
            "the AXI limits": {0x40, 0x44, 0x48, 0x4C, *[0x50, 0x54, 0x38] * (npu.family == "u85")},
            "CMD, to hold clock and power on": {0x08},
            "QBASE, QSIZE and QCONFIG": {0x10, 0x20, 0x1C, *[0x14] * high},
            "the base pointers": set(range(0x80, 0xC0, 4 if high else 8)),
            "REGIONCFG": {0x3C},
        }
        self._reset(0)
        self._status, self._due = 0, []

    @property
    def running(self):
        return bool(self._status & 1)

    def read(self, offset):
        if offset == 0x04:
            status = self._status
            self._status &= ~8  # a reset lasts until it has been seen
            return status
        self._require_no_reset(offset)
        if 0x180 <= offset - self._pmu_at < 0x400:
            return self.pmu.read(offset - self._pmu_at)
        return {0x00: self._id, 0x28: self._config}.get(offset, self.words.get(offset, 0))

    def write(self, offset, value):
        if offset == 0x0C:
            self._reset(value & 3)
            return
        self._require_no_reset(offset)
        if offset == 0x08:
            self._command(value)
        elif 0x180 <= offset - self._pmu_at < 0x400:
            if not self.words[0x08] & 8:  # without power it keeps nothing
                self.pmu.write(offset - self._pmu_at, value)
        else:
            self._advance(offset)
            self.words[offset] = value

    def wait(self, cycles):
        """The CPU has spent that long on something. A job's own time passes in `finish`."""
        if not self.running:
            self.pmu.elapse({_CYCLE: cycles, _IDLE: cycles})

    def finish(self, cycles):
        bus = _Bus(self.npu.family, self.words, self._memories)
        try:
            self.runner(bus.stream(), bus)
        except (Fault, StreamError) as error:
            self._log(f"{self.npu.name}: {error}")
            place = re.search(r"at offset (\d+)", str(error))
            self.stop(bus.status or 0x10, int(place[1]) if place else 0)
        else:
            self.stop(0x20, self.words[0x20])
        beats = {_BEATS[kind]: -(-size // self._beat) for kind, size in bus.traffic.items()}
        self.pmu.elapse({_CYCLE: cycles, _ACTIVE: cycles, **beats})

    def stop(self, status, stream_offset):
        self._status, self.words[0x18] = status | 2, stream_offset

    def _reset(self, level):
        self.words, self._status, self.pmu = {0x08: 0xC, 0x24: level}, 8, Pmu(self._counters)
        self._due = [(name, set(offsets)) for name, offsets in self._stages.items()]

    def _require_no_reset(self, offset):
        if self._status & 8:
            raise DriverOrderError(f"register {offset:#x} was used during a reset")

    def _command(self, value):
        if value & 1:
            self._start()
        elif value & 2:
            self._status &= ~2
        elif self._due and not value & 0xC:
            self._advance(0x08)
        if value & 0xC and self.running:
            raise DriverOrderError("CMD let the clock or the power go during a job")
        if value & 8:
            self.pmu = Pmu(self._counters)
        self.words[0x08] = value & 0xC

    def _advance(self, offset):
        """Leaves the stages before that of `offset`, each of which must be whole. None is the start."""
        event = "the start" if offset is None else f"register {offset:#x}"
        while self._due and offset not in self._stages[self._due[0][0]]:
            name, unwritten = self._due.pop(0)
            if unwritten and name != "the base pointers":
                raise DriverOrderError(f"{event} came before {name}")
        if offset is not None:
            if not self._due:
                raise DriverOrderError(f"{event} is unknown, or came too late")
            self._due[0][1].discard(offset)

    def _start(self):
        if not self._due or self.words[0x24] != self.level:
            raise DriverOrderError("the start came without a secure and privileged reset")
        self._advance(None)
        for offset in (0x10, *range(0x80, 0xC0, 8)):
            if (address := self.words.get(offset, 0)) % 16:
                raise DriverOrderError(f"register {offset:#x} holds {address:#x}, not a multiple of 16")
        self._status = 1


class _Bus(Memory):
    def __init__(self, family, words, memories):
        super().__init__({})
        self.status, self.traffic = 0, Counter()
        self._family, self._words, self._memories = family, words, memories

    def stream(self):
        port = self._enter(self._words[0x1C], channel=0)
        stream = self._behind(port, 0x10)[: self._words[0x20]].tobytes()
        self._leave("read", port, len(stream))
        return stream

    def read(self, access):
        return self._access("read", 1, access, lambda: Memory.read(self, access))

    def write(self, access, values):
        self._access("write", 8, access, lambda: Memory.write(self, access, values))

    def _access(self, kind, channel, access, make):
        if access.region > 7:  # the NPU's own memory
            return make()
        port = self._enter(self._words[0x3C] >> 2 * access.region, channel)
        if (self._family, kind, port) == ("u55", "write", 1):
            self._fail("AXI1 of a U55 can only read")
        if access.region not in self.regions:
            self.attach(access.region, self._behind(port, 0x80 + 8 * access.region))
        result = make()
        self._leave(kind, port, math.prod(access.shape) * access.dtype.itemsize)
        return result

    def _enter(self, selector, channel):
        selector &= 3
        port = self._words[0x40 + 4 * selector] >> 2 & 1 if self._family == "u85" else selector // 2
        self.status = channel << 12 | port << 11 | 4
        return port

    def _leave(self, kind, port, size):
        self.status = 0
        self.traffic[kind, port] += size

    def _behind(self, port, register):
        address = self._words.get(register + 4, 0) << 32 | self._words.get(register, 0)
        names = ["ddr"] if port else ["sram"] if self._family == "u85" else ["sram", "ddr"]
        for base, data in map(self._memories.get, names):
            if base <= address < base + data.size:
                return data[address - base :]
        return self._fail(f"port {port} reaches no memory at {address:#x}")

    def _fail(self, reason):
        raise Fault(reason)
