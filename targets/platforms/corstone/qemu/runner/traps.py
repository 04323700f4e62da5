"""What QEMU lacks and a debugger makes up for: the NPU's registers, and an FVP's answer about the heap."""

import re
import struct
from collections.abc import Callable, Iterator

from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.npu_registers import NpuRegisters

from .bus import Bus
from .debugger import PC, Debugger
from .thumb import transfer_of

_NPU_PAGES = (0x4810_2000, 0x5810_2000)
"""The non-secure and the secure address. QEMU has a dummy there, which reads as zero."""

_NPU_SPAN = 0x400
_SYS_HEAPINFO = 0x16
_SEMIHOSTING_CALL = re.compile(b"\xab\xbe")
_LOADED, _EXECUTABLE = 1, 1


class Untrappable(Exception):
    """What the runner did, as the predicate of a sentence."""


class Traps:
    def __init__(self, debugger: Debugger, bus: Bus, npu: Npu, log: Callable[[str], None]) -> None:
        self._debugger, self._bus, self._npu = debugger, bus, NpuRegisters(npu, bus, log)
        self._calls: set[int] = set()
        debugger.watch(word for page in _NPU_PAGES for word in range(page, page + _NPU_SPAN, 4))

    def answer_for_the_heap(self, elf: bytes) -> None:
        """QEMU would move the stack and the heap into the ITCM. Zeros leave them where they are linked."""
        self._calls = set(_semihosting_calls(elf))
        self._debugger.break_at(self._calls)

    def serve(self, wait_s: float) -> None:
        """The next stop, if one comes in that time."""
        if (stop := self._debugger.next_stop(wait_s)) is None or not stop.startswith("T05"):
            return
        if watched := re.search(r"watch:([0-9a-f]+)", stop):
            self._access(int(watched[1], 16))
        else:
            self._call()
        self._debugger.resume()

    def _access(self, address: int) -> None:
        """The stop comes before the access."""
        debugger, npu, interrupted = self._debugger, self._npu, self._npu.interrupts
        pc = debugger.register(PC)
        if (transfer := transfer_of(debugger.read(pc, 4))) is None:
            raise Untrappable(
                f"reached the NPU's register {address:#x} other than by whole words, at {pc:#x}"
            )
        words = {address + 4 * index: register for index, register in enumerate(transfer.registers)}
        for word, register in () if transfer.is_load else words.items():
            npu.write(word % _NPU_SPAN, debugger.register(register))
        debugger.watch(words, on=False)
        debugger.step()
        debugger.watch(words)
        for word, register in words.items() if transfer.is_load else ():
            debugger.set_register(register, npu.read(word % _NPU_SPAN))
        if npu.running:
            npu.finish()
            self._bus.write_back()
        if npu.interrupts != interrupted:
            self._bus.interrupt(npu.interrupts)

    def _call(self) -> None:
        """Only start-up code asks, so each place is trapped until it makes any other call."""
        debugger = self._debugger
        if (pc := debugger.register(PC)) not in self._calls:
            raise Untrappable(f"stopped at a breakpoint of its own, at {pc:#x}")
        if debugger.register(0) != _SYS_HEAPINFO:
            debugger.break_at([pc], on=False)
            return
        block = int.from_bytes(debugger.read(debugger.register(1), 4), "little")
        debugger.write(block, bytes(16))
        debugger.set_register(PC, pc + 2)


def _semihosting_calls(elf: bytes) -> Iterator[int]:
    """Some are data that only looks like a call, where a breakpoint does no harm."""
    table, entry_size, count = struct.unpack_from("<I10xHH", elf, 28)
    for header in range(table, min(table + count * entry_size, len(elf) - 27), entry_size or 1):
        kind, start, address, _, size, _, flags = struct.unpack_from("<7I", elf, header)
        if kind == _LOADED and flags & _EXECUTABLE:
            places = (
                address + call.start() - start
                for call in _SEMIHOSTING_CALL.finditer(elf, start, start + size)
            )
            yield from (place for place in places if place % 2 == 0)
