"""The registers of an Ethos-U55, U65 or U85, in front of the functional model. There are no counters.

Stricter than the hardware: it takes only the order of writes that Arm's core driver uses, so that firmware
which passes here has not relied on luck. The model can end its process, so keep this out of pytest's.
"""

import re
from collections.abc import Callable, Mapping

from hilt.passes.base.program import Array

from ..errors import DeviceError
from ..monitor.system import Bank, System
from .model import Memory, run_stream
from .model.memory import INTERNAL, Access
from .model.registers import Fault
from .npu import Npu
from .payload import StreamError

ID, STATUS, CMD, RESET = 0x00, 0x04, 0x08, 0x0C
QBASE, QREAD, QCONFIG, QSIZE = 0x10, 0x18, 0x1C, 0x20
PROT, CONFIG, POWER_CTRL, REGIONCFG = 0x24, 0x28, 0x38, 0x3C
AXI_LIMIT = MEM_ATTR = 0x40
AXI_SRAM, AXI_EXT, BASEP = 0x50, 0x54, 0x80
SPAN = 0x2000
"""Bytes of address space, with the U85's performance counters."""

RUNNING, IRQ, BUS_FAULT, IN_RESET, PARSE_ERROR, END_OF_STREAM = (1 << bit for bit in range(6))
START, CLEAR_IRQ, ALLOW_GATING = 0x1, 0x2, 0xC
SECURE_AND_PRIVILEGED = 1

_COMMAND_CHANNEL, _IFM_CHANNEL, _OFM_CHANNEL = 0, 1, 8
_REGIONS = 8
_ALIGNMENT = 16

_IDS = {"u55": 0x1010_4201, "u65": 0x1006_6001, "u85": 0x2000_7001}
_CONFIGS = {
    "u55": {32: 0x0000_1005, 64: 0x0000_1006, 128: 0x0000_1807, 256: 0x0000_3008},
    "u65": {256: 0x1000_3008, 512: 0x1000_6009},
    "u85": {128: 0x2000_0117, 256: 0x2000_0118, 512: 0x2000_1119, 1024: 0x2000_251A, 2048: 0x2000_261B},
}


class SequenceError(DeviceError):
    """The firmware did something that Arm's driver does not."""


class NpuRegisters:
    """`memory` has the bytes of `system.sram` and `system.ddr`. A started job runs on `finish`."""

    def __init__(
        self, npu: Npu, system: System, memory: Mapping[Bank, Array], log: Callable[[str], None]
    ) -> None:
        self.npu = npu
        self._system, self._memory, self._log = system, memory, log

        limits = [AXI_LIMIT + 4 * index for index in range(4)]
        if npu.family == "u85":
            limits += [AXI_SRAM, AXI_EXT, POWER_CTRL]
        words = (0,) if npu.family == "u55" else (0, 4)
        bases = [BASEP + 8 * region + word for region in range(_REGIONS) for word in words]
        self.steps = {
            "the AXI limits": limits,
            "CMD, to hold clock and power on": [CMD],
            "QBASE, QSIZE and QCONFIG": [*(QBASE + word for word in words), QSIZE, QCONFIG],
            "the base pointers": bases,
            "REGIONCFG": [REGIONCFG],
        }
        """What is written between a reset and the start, in order. Unused base pointers may be left out."""

        self._optional = set(bases)
        self._reset(level=0)
        self._status = 0
        self._ready = False

    @property
    def running(self) -> bool:
        return bool(self._status & RUNNING)

    def read(self, offset: int) -> int:
        if offset == STATUS:
            status = self._status
            self._status &= ~IN_RESET  # a reset lasts until it has been seen
            return status
        self._check_out_of_reset(offset)
        return self._values.get(offset, 0)

    def write(self, offset: int, value: int) -> None:
        if offset == RESET:
            self._reset(value & 3)
            return
        self._check_out_of_reset(offset)
        if offset == CMD:
            self._command(value)
        else:
            self._take_step(offset)
            self._values[offset] = value

    def finish(self) -> None:
        """Run the started job."""
        bus = _Bus(self.npu, self._system, self._memory, self._values)
        try:
            run_stream(bus.fetch_stream(), self.npu, bus)
        except StreamError as error:
            self._log(f"{self.npu.name}: {error}")
            place = re.search(r"at offset (\d+)", str(error))
            self.stop(bus.fault or PARSE_ERROR, int(place[1]) if place else 0)
        else:
            self.stop(END_OF_STREAM, self._values[QSIZE])

    def stop(self, status: int, stream_offset: int = 0) -> None:
        """End the started job with these bits of STATUS."""
        self._status = status | IRQ
        self._values[QREAD] = stream_offset

    def _reset(self, level: int) -> None:
        identity = {ID: _IDS[self.npu.family], CONFIG: _CONFIGS[self.npu.family][self.npu.macs]}
        self._values = {**identity, CMD: ALLOW_GATING, PROT: level}
        self._status = IN_RESET
        self._written: set[int] = set()
        self._ready = True

    def _check_out_of_reset(self, offset: int) -> None:
        if self._status & IN_RESET:
            raise SequenceError(
                f"NPU register {offset:#x} was used before STATUS showed the end of the reset"
            )

    def _command(self, value: int) -> None:
        if value & START:
            self._start(value)
        elif value & CLEAR_IRQ:
            self._status &= ~IRQ
        elif self._ready and not value & ALLOW_GATING:
            self._take_step(CMD)
        if value & ALLOW_GATING and self.running:
            raise SequenceError("CMD let the NPU's clock or power go while a job was running")
        self._values[CMD] = value & ALLOW_GATING

    def _take_step(self, offset: int) -> None:
        names = list(self.steps)
        name = next((name for name in names if offset in self.steps[name]), None)
        if name is None:
            raise SequenceError(f"the {self.npu.name} has no register to write at {offset:#x}")
        index = names.index(name)
        self._require(names[:index], f"NPU register {offset:#x} was written")
        for later in names[index + 1 :]:
            if self._written.intersection(self.steps[later]):
                raise SequenceError(f"NPU register {offset:#x} was written after {later}, not before")
        self._written.add(offset)

    def _require(self, steps: list[str], event: str) -> None:
        if not self._ready:
            raise SequenceError(f"{event} without a reset since the last job")
        for name in steps:
            if set(self.steps[name]) - self._written - self._optional:
                raise SequenceError(f"{event} before {name}")

    def _start(self, value: int) -> None:
        self._require(list(self.steps), "the NPU was started")
        if self._values[PROT] != SECURE_AND_PRIVILEGED:
            raise SequenceError("the NPU was started without being secure and privileged")
        for offset in (QBASE, *range(BASEP, BASEP + 8 * _REGIONS, 8)):
            if (address := self._values.get(offset, 0)) % _ALIGNMENT:
                raise SequenceError(f"NPU register {offset:#x} holds {address:#x}, not a multiple of 16")
        if self._values[QSIZE] % 4:
            raise SequenceError(f"QSIZE is {self._values[QSIZE]}, which is no whole number of words")
        self._ready = False
        self._status = RUNNING


class _Bus(Memory):
    """The regions as the registers describe them. Each reaches to the end of its bank."""

    def __init__(
        self, npu: Npu, system: System, memory: Mapping[Bank, Array], values: Mapping[int, int]
    ) -> None:
        super().__init__({})
        self.fault = 0
        """The bits of STATUS for the access that failed."""

        self._npu, self._system, self._memory, self._values = npu, system, memory, values

    def fetch_stream(self) -> bytes:
        port, size = self._port(self._values[QCONFIG]), self._values[QSIZE]
        try:
            stream = self._reach(QBASE, port)[:size]
            if stream.size < size:
                raise Fault("it passes the end of its memory")
        except Fault as fault:
            self.fault = _bus_fault(port, _COMMAND_CHANNEL)
            raise StreamError(f"cannot fetch the command stream: {fault}") from None
        return stream.tobytes()

    def read(self, access: Access) -> Array:
        self._enter(access.region, _IFM_CHANNEL)
        values = super().read(access)
        self.fault = 0
        return values

    def write(self, access: Access, values: Array) -> None:
        self._enter(access.region, _OFM_CHANNEL)
        super().write(access, values)
        self.fault = 0

    def _enter(self, region: int, channel: int) -> None:
        """Until the access has succeeded, a failure is a bus fault. The model cannot tell reads apart."""
        if region == INTERNAL:
            return
        port = self._port(self._values[REGIONCFG] >> 2 * region)
        self.fault = _bus_fault(port, channel)
        if channel == _OFM_CHANNEL and port == 1 and self._npu.family == "u55":
            raise Fault(f"it writes to region {region} through AXI1, which on a U55 can only read")
        if region not in self.regions:
            self.attach(region, self._reach(BASEP + 8 * region, port))

    def _port(self, selector: int) -> int:
        if self._npu.family == "u85":
            return self._values[MEM_ATTR + 4 * (selector & 3)] >> 2 & 1
        return selector >> 1 & 1

    def _reach(self, register: int, port: int) -> Array:
        address = self._values.get(register, 0) | self._values.get(register + 4, 0) << 32
        sram, ddr = self._system.sram, self._system.ddr
        bank = next((bank for bank in (sram, ddr) if 0 <= address - bank.base < bank.size), None)
        if bank is None:
            raise Fault(f"the NPU reaches no memory at {address:#x}")
        is_u85 = self._npu.family == "u85"
        if port != (bank == ddr) and (bank == sram or is_u85):  # AXI0 reaches DDR too
            name = ("SRAM", "EXT")[port] if is_u85 else f"AXI{port}"
            raise Fault(f"{bank.name} at {address:#x} is not behind the {name} port")
        return self._memory[bank][address - bank.base :]


def _bus_fault(port: int, channel: int) -> int:
    return BUS_FAULT | port << 11 | channel << 12
