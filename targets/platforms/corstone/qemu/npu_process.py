"""The process that plays the NPU for QEMU, on a page of DDR that both map.

Plain memory does not tell when it is written. So the host announces each job, which gets a clean page, and
when the firmware sets the start bit, what it has left in the page is handed to the registers.
"""

import mmap
import selectors
import socket

import numpy as np

from hilt.targets.ethosu import npu_registers as registers
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.strict_registers import StrictRegisters

from .memory import NPU_PAGE, SIZE, SYSTEM, offset_of

_POLL_S = 0.0005
_UNWRITTEN = 0xFFFF_FFFF


class _Page:
    def __init__(self, npu: Npu, descriptor: int) -> None:
        ddr = np.frombuffer(mmap.mmap(descriptor, SIZE), np.uint8)
        banks = {bank: ddr[offset_of(bank.base) :][: bank.size] for bank in (SYSTEM.sram, SYSTEM.ddr)}
        self._npu = StrictRegisters(npu, banks, print)
        self._words = ddr[offset_of(NPU_PAGE) :][: registers.SPAN].view("<u4")
        self._set_up = [offset for step in self._npu.steps.values() for offset in step]

    def clean(self) -> None:
        self._npu.write(registers.RESET, registers.SECURE_AND_PRIVILEGED)
        self._npu.read(registers.STATUS)
        self._words[[offset // 4 for offset in self._set_up]] = _UNWRITTEN
        self._show(registers.ID, registers.CONFIG, registers.PROT, registers.CMD)
        self._show(registers.QREAD, registers.STATUS)

    def started(self) -> bool:
        return bool(self._words[registers.CMD // 4] & registers.START)

    def run(self) -> None:
        for offset in self._set_up:
            if (value := int(self._words[offset // 4])) != _UNWRITTEN:
                self._npu.write(offset, value & ~registers.START if offset == registers.CMD else value)
        self._npu.write(registers.CMD, registers.START)
        self._show(registers.STATUS)
        self._npu.finish()
        self._show(registers.QREAD, registers.STATUS)  # STATUS last: the firmware waits for it

    def _show(self, *offsets: int) -> None:
        for offset in offsets:
            self._words[offset // 4] = self._npu.read(offset)


def serve(family: str, macs: str, memory: str, announcements: str) -> None:
    """Takes a command line's words. Each byte that announces a job is sent back once the page is clean."""
    page = _Page(Npu(family, int(macs)), int(memory))
    with socket.socket(fileno=int(announcements)) as host, selectors.DefaultSelector() as selector:
        selector.register(host, selectors.EVENT_READ)
        while announcement := host.recv(1):
            page.clean()
            host.sendall(announcement)
            while not selector.select(_POLL_S):
                if page.started():
                    page.run()
                    break
