"""A simulator's side of Arm's semihosting specification, for the calls that have public use on an FVP."""

import os
import struct
import sys
from pathlib import Path

_MODES = ["r", "rb", "r+", "r+b", "w", "wb", "w+", "w+b", "a", "ab", "a+", "a+b"]


class SemihostingHost:
    def __init__(self, folder, blocks=True):
        """If not `blocks`, a read of the console returns at once, with nothing."""
        self._folder, self._blocks = Path(folder).resolve(), blocks
        self._files = {}

    def call(self, cpu, number, block):
        def arguments(count):
            return struct.unpack(f"<{count}I", cpu.mem_read(block, 4 * count))

        if number == 1:
            name, mode, length = arguments(3)
            return self._open(cpu.mem_read(name, length).decode(), _MODES[mode])
        if number == 2:
            self._files.pop(*arguments(1)).close()
            return 0
        if number == 4:
            print(cpu.mem_read(block, 200).partition(b"\0")[0].decode(), end="")
            return 0
        if number not in (5, 6):
            sys.exit(f"semihosting call {number:#x} has no public use on an FVP")
        handle, address, size = arguments(3)
        file = self._files[handle]
        if number == 5:  # it stays in the C library's buffer until the file is closed
            return size - file.write(cpu.mem_read(address, size))
        data = self._read_console(size) if file is sys.stdin else file.read(size)
        cpu.mem_write(address, data)
        return size - len(data)

    def _read_console(self, size):
        return os.read(0, size) if self._blocks else b""

    def _open(self, name, mode):
        path = (self._folder / name).resolve()
        if path.parent != self._folder:
            sys.exit(f"the firmware opened {name}, which is outside its folder")
        try:
            file = sys.stdin if (name, mode) == (":tt", "r") else path.open(mode)
        except OSError:
            return 0xFFFF_FFFF
        handle = max(self._files, default=0) + 1
        self._files[handle] = file
        return handle
