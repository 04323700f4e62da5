"""The registers of an Ethos-U55, U65 or U85, in front of the functional model. There are no counters.

The model can end its process, so keep this out of pytest's.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from hilt.passes.base.program import Array

from ..monitor.system import Bank
from .footprint import DDR, SRAM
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

_IDS = {"u55": 0x1010_4201, "u65": 0x1006_6001, "u85": 0x2000_7001}
_CONFIGS = {
    "u55": {32: 0x0000_1005, 64: 0x0000_1006, 128: 0x0000_1807, 256: 0x0000_3008},
    "u65": {256: 0x1000_3008, 512: 0x1000_6009},
    "u85": {128: 0x2000_0117, 256: 0x2000_0118, 512: 0x2000_1119, 1024: 0x2000_251A, 2048: 0x2000_261B},
}


class NpuRegisters:
    """`memory` has the bytes of each bank that the NPU reaches. A started job runs on `finish`."""

    def __init__(self, npu: Npu, memory: Mapping[Bank, Array], log: Callable[[str], None]) -> None:
        self.npu, self._memory, self._log = npu, memory, log
        self._reset(level=0)
        self._status = 0

    @property
    def running(self) -> bool:
        return bool(self._status & RUNNING)

    @property
    def interrupts(self) -> bool:
        return bool(self._status & IRQ)

    def read(self, offset: int) -> int:
        if offset != STATUS:
            return self._values[offset]
        status = self._status
        self._status &= ~IN_RESET  # a reset lasts until it has been seen
        return status

    def write(self, offset: int, value: int) -> None:
        if offset == RESET:
            self._reset(value & 3)
        elif offset == CMD:
            if value & START:
                self._status = RUNNING
            elif value & CLEAR_IRQ:
                self._status &= ~IRQ
            self._values[CMD] = value & ALLOW_GATING
        elif offset not in (ID, STATUS, QREAD, PROT, CONFIG):
            self._values[offset] = value

    def finish(self) -> None:
        """Run the started job."""
        bus = _Bus(self.npu, self._memory, self._values)
        try:
            run_stream(bus.fetch_stream(), self.npu, bus)
        except StreamError as error:
            self._log(f"{self.npu.name}: {error}")
            place = re.search(r"at offset (\d+)", str(error))
            self._stop(bus.fault or PARSE_ERROR, int(place[1]) if place else 0)
        else:
            self._stop(END_OF_STREAM, self._values[QSIZE])

    def _stop(self, status: int, stream_offset: int) -> None:
        self._status = status | IRQ
        self._values[QREAD] = stream_offset

    def _reset(self, level: int) -> None:
        identity = {ID: _IDS[self.npu.family], CONFIG: _CONFIGS[self.npu.family][self.npu.macs]}
        self._values = defaultdict(int, {**identity, CMD: ALLOW_GATING, PROT: level})
        self._status = IN_RESET


class _Bus(Memory):
    """The regions as the registers describe them. Each reaches to the end of its bank."""

    def __init__(self, npu: Npu, memory: Mapping[Bank, Array], values: Mapping[int, int]) -> None:
        super().__init__({})
        self.fault = 0
        """The bits of STATUS for the access that failed."""

        self._npu, self._memory, self._values = npu, memory, values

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
        address = self._values[register] | self._values[register + 4] << 32
        bank = next((bank for bank in self._memory if 0 <= address - bank.base < bank.size), None)
        if bank is None:
            raise Fault(f"the NPU reaches no memory at {address:#x}")
        is_u85 = self._npu.family == "u85"
        if bank.name == SRAM if port else bank.name == DDR and is_u85:  # AXI0 reaches DDR too
            name = ("SRAM", "EXT")[port] if is_u85 else f"AXI{port}"
            raise Fault(f"{bank.name} at {address:#x} is not behind the {name} port")
        return self._memory[bank][address - bank.base :]


def _bus_fault(port: int, channel: int) -> int:
    return BUS_FAULT | port << 11 | channel << 12
