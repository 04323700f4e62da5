"""A Corstone under unicorn: the unmodified firmware, with the UART and the NPU at their real addresses.

    machine = Machine(firmware.elf, MPS3_AN552, Npu("u55", 128))
    banner = machine.feed(b"")
    reply = machine.feed(request)

The NPU model runs in this process, and damaged weights end it.
"""

import mmap
import os
import select
import struct
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
import unicorn
from unicorn import arm_const as arm

from stand_ins.npu import NpuStandIn

NPU_BEHAVIOURS = ("work", "fault", "hang", "no_output")

_DATA, _STATE, _CTRL, _BAUDDIV = 0x00, 0x04, 0x08, 0x10
_TX_ENABLE, _RX_ENABLE, _RX_FULL = 1, 2, 2
_SCS, _CFSR, _HFSR, _BFAR = 0xE000_E000, 0xD28, 0xD2C, 0xD38
_IBUSERR, _PRECISE_AT_BFAR, _UNDEFINSTR, _FORCED = 1 << 8, 1 << 9 | 1 << 15, 1 << 16, 1 << 30
_HARD_FAULT_VECTOR = 12
# Unicorn has no exception entry, so a handler runs in thread mode and returns to this unmapped address.
_HANDLER_RETURN = 0xE010_0000
_STACKED = [
    getattr(arm, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "R3", "R12", "LR", "PC", "XPSR")
]
_BKPT, _SEMIHOSTING = 7, b"\xab\xbe"
_FVP_FILL = 0xCFDF_DFDF_DFDF_DFCF
_CYCLES_PER_ACCESS = 12
"""Of the firmware to the NPU's registers."""

_IDLE_POLLS = 8
_SLICE = 200_000_000
"""Instructions. Counting them also makes unicorn keep PC exact, which stopping and faults need."""


class Lockup(Exception):
    """The firmware faulted in its fault handler, or never came back to the UART."""


class Machine:
    """`image` is the path of an ELF, or a flat binary for the boot memory. `system` is of `corstone_maps`."""

    def __init__(self, image, system, npu, log=None, *, ddr_works=True):
        self.system = system
        self.ddr_works = ddr_works
        """If not, from the next reset on DDR reads as zeros and keeps nothing."""

        self.semihosting = None
        """A SemihostingHost. Without one, a semihosting call is a fault, as on a board."""

        self.log = []
        """Why the NPU faulted, unless `log` takes those lines."""

        self.npu_behaviour = "work"
        """One of NPU_BEHAVIOURS, for every job from now on."""

        self.on_job = lambda: None
        """Called when a job has been started, before `npu_behaviour` is looked at."""

        self.jobs = 0
        self.cycles_per_job = 1000
        self._npu, self._log = npu, log or self.log.append
        self._boot = system.memories["boot"][0]
        self._segments = [(self._boot, image)] if isinstance(image, bytes) else _segments(Path(image))
        self.memory = {name: _zeros(size) for name, (_, size) in system.memories.items()}
        self.memory["dtcm"][:] = 0xCD  # real RAM does not start as zeros
        self.reset()

    def fill_as_an_fvp(self):
        for name in ("sram", "ddr"):
            self.memory[name].view("<u8")[:] = _FVP_FILL

    def reset(self):
        """As the reset button: input on its way is lost, and RAM keeps its contents."""
        cpu = self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M33)
        banks = {}
        for name, (base, size) in self.system.memories.items():
            if name == "ddr" and not self.ddr_works:
                cpu.mmio_map(base, size, lambda *_: 0, None, lambda *_: None, None)
                banks[name] = base, _zeros(size)
            else:
                cpu.mem_map_ptr(base, size, unicorn.UC_PROT_ALL, self.memory[name].ctypes.data)
                banks[name] = base, self.memory[name]
        for base in self.system.stubs:
            cpu.mmio_map(base, 0x1000, self._read_stub, None, self._write_stub, None)
        for address, data in self._segments:
            cpu.mem_write(address, data)
        self.npu = self._make_npu(banks)
        cpu.mmio_map(self.system.uart0, 0x1000, self._read_uart, None, self._write_uart, None)
        cpu.mmio_map(self.system.npu, self.npu.span, self._read_npu, None, self._write_npu, None)
        cpu.mmio_map(_SCS, 0x1000, self._read_scs, None, self._write_scs, None)
        cpu.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._note_bad_address)
        cpu.hook_add(unicorn.UC_HOOK_INTR, self._note_trap)

        self._input, self._output = deque(), bytearray()
        self._received = None
        self._uart, self._scs, self._stub = {}, {}, {}
        self._trap = None
        self._polls = self._bad_address = 0
        self._in_handler = self._job_waits = False
        cpu.reg_write(arm.UC_ARM_REG_SP, self._vector(0))
        cpu.reg_write(arm.UC_ARM_REG_PC, self._vector(4))

    def feed(self, data):
        """Give `data` to the UART, run until the firmware only waits, and return what it has sent.

        A semihosted firmware waits inside a call, so then this does not return.
        """
        self._input.extend(data)
        self._polls = 0
        while self._polls < _IDLE_POLLS:
            waiting = len(self._input)
            try:
                self._cpu.emu_start(self._cpu.reg_read(arm.UC_ARM_REG_PC) | 1, 0, count=_SLICE)
            except unicorn.UcError as error:
                self._take_exception(error)
                continue
            if self._trap is not None:
                self._take_trap()
            elif self._job_waits:
                self._do_job()
            elif self._polls < _IDLE_POLLS and len(self._input) == waiting:
                raise Lockup(f"the firmware is stuck at {self._cpu.reg_read(arm.UC_ARM_REG_PC):#x}")
        output, self._output = bytes(self._output), bytearray()
        return output

    def _make_npu(self, banks):
        return NpuStandIn(self._npu, banks, self._log)

    def _vector(self, offset):
        return int.from_bytes(self._cpu.mem_read(self._boot + offset, 4), "little")

    def _uart_is_on(self, direction):
        divisor, clock = self._uart.get(_BAUDDIV, 0), self.system.uart_clock_hz
        is_in_step = divisor >= 16 and (not clock or abs(clock / divisor / self.system.baud - 1) < 0.03)
        return self._uart.get(_CTRL, 0) & direction and is_in_step

    def _count_idle_poll(self, cpu):
        self._polls += 1
        if self._polls >= _IDLE_POLLS:
            cpu.emu_stop()

    def _read_stub(self, cpu, offset, size, _):
        if offset == _STATE and self._stub.get(_DATA) == 0:  # past the banner, which ends with a zero
            self._count_idle_poll(cpu)
        return self._stub.get(offset, 0)

    def _write_stub(self, cpu, offset, size, value, _):
        self._stub[offset] = value

    def _read_uart(self, cpu, offset, size, _):
        if offset == _STATE:
            # A byte arrives only when the firmware looks for one, so none is lost to an overrun.
            if self._received is None and self._input and self._uart_is_on(_RX_ENABLE):
                self._received = self._input.popleft()
            if self._received is not None:
                return _RX_FULL
            self._count_idle_poll(cpu)
            return 0
        if offset == _DATA:
            byte, self._received = self._received, None
            return byte or 0
        return self._uart.get(offset, 0)

    def _write_uart(self, cpu, offset, size, value, _):
        if offset != _DATA:
            self._uart[offset] = value
        elif self._uart_is_on(_TX_ENABLE):
            self._output.append(value & 0xFF)
            self._polls = 0

    def _read_npu(self, cpu, offset, size, _):
        self.npu.wait(_CYCLES_PER_ACCESS)
        if self._job_waits and self.semihosting:  # which has no UART to poll meanwhile
            self._count_idle_poll(cpu)
        return self.npu.read(offset)

    def _write_npu(self, cpu, offset, size, value, _):
        self.npu.wait(_CYCLES_PER_ACCESS)
        was_running = self.npu.running
        self.npu.write(offset, value)
        self._polls = 0
        self._job_waits |= self.npu.running and not was_running

    def _do_job(self):
        """Only once the firmware has polled the running NPU for a while."""
        self._job_waits, self._polls = False, 0
        if not self.npu.running:
            return
        self.jobs += 1
        self.on_job()
        match self.npu_behaviour:
            case "work":
                self.npu.finish(self.cycles_per_job)
            case "fault":
                self.npu.stop(0x2804, 64)  # a bus fault on AXI1, while it reads weights
            case "no_output":
                self.npu.stop(0x20, self.npu.read(0x20))
            case other:
                assert other == "hang", other

    def _read_scs(self, cpu, offset, size, _):
        return self._scs.get(offset, 0)

    def _write_scs(self, cpu, offset, size, value, _):
        self._scs[offset] = self._scs.get(offset, 0) & ~value if offset in (_CFSR, _HFSR) else value

    def _note_bad_address(self, cpu, access, address, size, value, _):
        self._bad_address = address
        return False

    def _note_trap(self, cpu, number, _):
        self._trap = number
        cpu.emu_stop()

    def _take_trap(self):
        cpu, number, self._trap, self._polls = self._cpu, self._trap, None, 0
        pc = cpu.reg_read(arm.UC_ARM_REG_PC)
        if not (self.semihosting and number == _BKPT and cpu.mem_read(pc, 2) == _SEMIHOSTING):
            self._take_exception(unicorn.UcError(unicorn.UC_ERR_EXCEPTION))
            return
        result = self.semihosting.call(cpu, cpu.reg_read(arm.UC_ARM_REG_R0), cpu.reg_read(arm.UC_ARM_REG_R1))
        cpu.reg_write(arm.UC_ARM_REG_R0, result)
        cpu.reg_write(arm.UC_ARM_REG_PC, pc + 2 | 1)

    def _take_exception(self, error):
        cpu = self._cpu
        stack = cpu.reg_read(arm.UC_ARM_REG_SP)
        if self._in_handler:
            if cpu.reg_read(arm.UC_ARM_REG_PC) != _HANDLER_RETURN:
                raise Lockup(f"a fault in the fault handler: {error}")
            for register, value in zip(_STACKED, struct.unpack("<8I", cpu.mem_read(stack, 32)), strict=True):
                cpu.reg_write(register, value)
            cpu.reg_write(arm.UC_ARM_REG_SP, stack + 32)
        else:
            causes = {
                unicorn.UC_ERR_READ_UNMAPPED: _PRECISE_AT_BFAR,
                unicorn.UC_ERR_WRITE_UNMAPPED: _PRECISE_AT_BFAR,
                unicorn.UC_ERR_FETCH_UNMAPPED: _IBUSERR,
            }
            self._scs |= {
                _CFSR: causes.get(error.errno, _UNDEFINSTR),
                _HFSR: _FORCED,
                _BFAR: self._bad_address,
            }
            cpu.mem_write(stack - 32, struct.pack("<8I", *map(cpu.reg_read, _STACKED)))
            cpu.reg_write(arm.UC_ARM_REG_SP, stack - 32)
            cpu.reg_write(arm.UC_ARM_REG_XPSR, 1 << 24)  # Thumb, outside any IT block
            cpu.reg_write(arm.UC_ARM_REG_LR, _HANDLER_RETURN | 1)
            cpu.reg_write(arm.UC_ARM_REG_PC, self._vector(_HARD_FAULT_VECTOR))
        self._in_handler = not self._in_handler


def _zeros(size):
    return np.frombuffer(mmap.mmap(-1, size), np.uint8)


def _segments(elf):
    """The load address and bytes of each PT_LOAD of a little-endian ELF32."""
    data = elf.read_bytes()
    assert data[:6] == b"\x7fELF\x01\x01", f"{elf} is no 32-bit little-endian ELF"
    table, entry_size, count = struct.unpack_from("<I10xHH", data, 28)
    headers = (struct.unpack_from("<5I", data, table + index * entry_size) for index in range(count))
    return [(address, data[at : at + size]) for kind, at, _, address, size in headers if kind == 1 and size]


def serve(machine, end, stop=None, on_output=lambda data: None, heard=lambda data: data):
    """Be the UART at `end`, a socket or file descriptor, until it closes or the Event `stop` is set."""
    descriptor = end if isinstance(end, int) else end.fileno()
    data = b""
    with suppress(OSError):
        while True:
            output = machine.feed(heard(data))
            on_output(output)
            while output:
                if not _ready([], [descriptor], stop):
                    return
                output = output[os.write(descriptor, output[:1024]) :]
            if not _ready([descriptor], [], stop) or not (data := os.read(descriptor, 65536)):
                return


def _ready(readers, writers, stop):
    while not (stop and stop.is_set()):
        if any(select.select(readers, writers, [], 0.05 if stop else None)):
            return True
    return False
