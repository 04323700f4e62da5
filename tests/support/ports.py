"""The steps of docs/for-partners.md, for the board in `stand_ins/other_board`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from hilt.harness.cli import main
from stand_ins import other_board


def cmake(folder):
    if not all(map(shutil.which, ("cmake", "make", "arm-none-eabi-gcc"))):
        pytest.skip("needs cmake, make and arm-none-eabi-gcc")
    for command in (["cmake", "-B", "build"], ["cmake", "--build", "build"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout


def ported(folder, edit=lambda text: text):
    """The ELF file."""
    assert main(["firmware", str(folder)]) == 0
    for name in ("port.c", "memory.ld"):
        (folder / name).write_text(edit(Path(other_board.__file__).with_name(name).read_text()))
    cmake(folder)
    return folder / "build" / "hilt.elf"


def keys_of(board, elf, **changes):
    keys = {
        "platform": "corstone-300-u55-128",
        "engine": "board",
        "firmware": str(elf),
        "serial": str(board.uart.path),
        "baud": other_board.BAUD,
        "sram_bytes": other_board.SRAM_BYTES,
        "flash": board.flash,
    }
    return {key: value for key, value in (keys | changes).items() if value is not None}
