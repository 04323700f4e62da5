"""A made-up board that is unlike a Corstone in all that a port has to say, on a pty, under unicorn.

Its CPU is non-secure and boots from MRAM. Its UART is a 16550. It has 1.25 MiB of SRAM, and its NPU has no
clock until it is given one. The NPU sees both memories at other addresses than the CPU, and not through the
CPU's write-back cache. `port.c` and `memory.ld` beside this file are hilt's port to it.
"""

import termios
import threading

import numpy as np

from stand_ins.board import U55, Port
from stand_ins.corstone_maps import KIB, MIB, Corstone
from stand_ins.npu import NpuStandIn
from stand_ins.unicorn_machine import Machine

SRAM_BYTES, BAUD = 1280 * KIB, 921_600
MAP = Corstone(
    {
        "boot": (0x8000_0000, 256 * KIB),
        "dtcm": (0x2000_0000, 32 * KIB),
        "sram": (0x0200_0000, SRAM_BYTES),
        "ddr": (0xA000_0000, 16 * MIB),
    },
    npu=0x400E_1000,
    uart0=0x4901_8000,
    uart_clock_hz=88_473_600,
    stubs=(0x1A60_0000,),
)
_AS_THE_NPU_SEES = {"sram": 0x5080_0000, "ddr": 0xC000_0000}
_NPU_CLOCK, _CACHE_FLUSH = 0x10, 0x20
_DATA, _LINE_CONTROL, _LINE_STATUS, _DIVISOR_ACCESS = 0x00, 0x0C, 0x14, 0x80


class _Machine(Machine):
    """`memory` is the CPU's view, through a cache that holds everything until it is flushed."""

    def _make_npu(self, banks):
        self._divisor = {}
        self._ram = {name: np.zeros_like(self.memory[name]) for name in _AS_THE_NPU_SEES}
        self._clean = {name: ram.copy() for name, ram in self._ram.items()}
        npu = NpuStandIn(self._npu, {x: (_AS_THE_NPU_SEES[x], self._ram[x]) for x in self._ram}, self._log)
        npu.level = 3
        return npu

    def _write_stub(self, cpu, offset, size, value, _):
        self._stub[offset] = value
        for name, ram in self._ram.items() if offset == _CACHE_FLUSH else ():
            np.copyto(ram, self.memory[name], where=self.memory[name] != self._clean[name])
            self.memory[name][:] = self._clean[name][:] = ram

    def _read_npu(self, cpu, offset, size, _):
        return super()._read_npu(cpu, offset, size, _) if self._stub.get(_NPU_CLOCK) else 0

    def _write_npu(self, cpu, offset, size, value, _):
        super()._write_npu(cpu, offset, size, value | 2 if offset == 0x0C else value, _)  # never secure

    def _uart_is_on(self, direction):
        divisor = self._divisor.get(0, 0) | self._divisor.get(4, 0) << 8
        return self._uart.get(_LINE_CONTROL) == 3 and 16 * divisor * BAUD == self.system.uart_clock_hz

    def _read_uart(self, cpu, offset, size, _):
        if offset == _LINE_STATUS:
            return 0x60 | bool(super()._read_uart(cpu, 0x04, size, _))
        return super()._read_uart(cpu, offset, size, _) if offset == _DATA else 0

    def _write_uart(self, cpu, offset, size, value, _):
        if offset in (0, 4) and self._uart.get(_LINE_CONTROL, 0) & _DIVISOR_ACCESS:
            self._divisor[offset] = value
        else:
            super()._write_uart(cpu, offset, size, value, _)


class OtherBoard:
    """It starts blank. `flash` is a command for the lab file that loads and starts an ELF file."""

    def __init__(self, folder):
        self.uart, self._request = Port(folder / "ttyACM0"), folder / "load"
        script = 'cp "$1" "$0~" && mv "$0~" "$0" && while [ -e "$0" ]; do sleep 0.01; done'
        self.flash = ["sh", "-c", script, str(self._request), "{elf}"]
        self.loaded = []
        self._stopping, self._thread = threading.Event(), threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self.uart.plug()
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._thread.join(30)
        self.uart.unplug()

    def _serve(self):
        machine = None
        while not self._stopping.is_set():
            if self._request.exists():
                self.loaded.append(self._request.read_bytes())
                machine = _Machine(self._request, MAP, U55)
                self.uart.write(machine.feed(b""))
                self._request.unlink()
            if (data := self.uart.read()) and machine and self.uart.speed == termios.B921600:
                self.uart.write(machine.feed(data))
