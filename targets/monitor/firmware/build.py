"""Compiles the firmware for a system, once, into the user's cache."""

import hashlib
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.cache.settings import cache_folder
from hilt.passes.base.errors import ConfigError, ToolError

from ..system import System, Uart

SOURCES = Path(__file__).parent
_TIMEOUT_S = 300
_BUILD_ID_LENGTH = 16

# The Cortex-M55 and M85 run all of the M33's instructions, and more emulators know the M33.
_ZIG = ("-m", "ziglang", "cc", "-target", "thumb-freestanding-eabi", "-mcpu=cortex_m33")
_GCC = ("-mcpu=cortex-m33", "-mthumb", "-mfloat-abi=soft")
_FLAGS = ("-std=c11", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-nostdlib")


@dataclass(frozen=True)
class Firmware:
    elf: Path
    bin: Path
    """The flat image, to be loaded at the base of the system's code bank."""

    build: str
    """What the firmware reports in its greeting."""


def require_compiler() -> list[str]:
    """The command that compiles for the device."""
    if find_spec("ziglang"):
        return [sys.executable, *_ZIG]
    if gcc := shutil.which("arm-none-eabi-gcc"):
        return [gcc, *_GCC]
    raise ConfigError(
        "Corstone's firmware needs a C compiler, and none was found. "
        "Run `pip install 'pytest-hilt[firmware]'`, or put arm-none-eabi-gcc on PATH."
    )


def build_firmware(system: System) -> Firmware:
    build = build_id(system)
    folder = cache_folder() / "firmware" / f"{system.name}-{build}"
    firmware = Firmware(folder / "hilt.elf", folder / "hilt.bin", build)
    if firmware.elf.is_file() and firmware.bin.is_file():
        return firmware
    compiler = require_compiler()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            elf = _compile(compiler, system, build, Path(scratch))
        write_atomically(firmware.bin, _flat_image(elf))
        write_atomically(firmware.elf, elf)
    except OSError as error:
        raise ConfigError(
            f"Cannot build the firmware in {folder}: {error}. Set HILT_CACHE_DIR to a writable folder."
        ) from error
    return firmware


def build_id(system: System) -> str:
    """The same on every host and with either compiler, so that hosts which share a board agree."""
    digest = hashlib.sha256(repr((system, _FLAGS)).encode())
    for name in sorted(path.name for path in SOURCES.iterdir() if path.suffix in (".c", ".h", ".ld")):
        digest.update(f"{name}\0{(SOURCES / name).read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()[:_BUILD_ID_LENGTH]


def macros(system: System) -> dict[str, str]:
    """What `port.c` is told of the system. With semihosting, nothing calls its UART."""
    uart = system.uart or Uart(0x4000_0000, 0)
    addresses = {
        "NPU_BASE": system.npu,
        "SRAM_BASE": system.sram.base,
        "SRAM_SIZE": system.sram.size,
        "DDR_BASE": system.ddr.base,
        "DDR_SIZE": system.ddr.size,
        "UART_BASE": uart.base,
    }
    return {
        "SYSTEM_NAME": f'"{system.name}"',
        **{name: f"{value:#x}u" for name, value in addresses.items()},
        "UART_CLOCK_HZ": f"{uart.clock_hz}u",
        "BAUD": f"{uart.baud}u",
    }


def definitions(system: System, build: str) -> list[str]:
    return [f'-DHILT_BUILD="{build}"', *(f"-D{name}={value}" for name, value in macros(system).items())]


def memory_block(system: System) -> str:
    return (
        "/* CODE begins with the vector table. DATA needs 20 KiB, outside what the port names. */\n"
        "MEMORY\n{\n"
        f"    CODE (rx) : ORIGIN = {system.code.base:#x}, LENGTH = {system.code.size:#x}\n"
        f"    DATA (rw) : ORIGIN = {system.data.base:#x}, LENGTH = {system.data.size:#x}\n"
        "}\n"
    )


def _compile(compiler: list[str], system: System, build: str, scratch: Path) -> bytes:
    sections = (SOURCES / "firmware.ld").read_text(encoding="utf-8")
    (scratch / "system.ld").write_text(memory_block(system) + sections)
    other_link = "semihosting.c" if system.uart else "uart.c"
    sources = sorted(str(path) for path in SOURCES.glob("*.c") if path.name != other_link)
    flags = [
        *_FLAGS,
        *definitions(system, build),
        "-Wl,-T,system.ld",
        "-Wl,--entry=on_reset",
        "-o",
        "hilt.elf",
    ]
    # Zig would otherwise need a writable home folder.
    environment = os.environ | dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch))
    try:
        done = subprocess.run(
            [*compiler, *flags, *sources],
            cwd=scratch,
            env=environment,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"The firmware's compiler did not run to its end: {error}") from error
    if done.returncode:
        raise ToolError(f"`{' '.join(compiler)}` could not build the firmware:\n{done.stdout}{done.stderr}")
    return (scratch / "hilt.elf").read_bytes()


def _flat_image(elf: bytes) -> bytes:
    """The linker script makes one segment, which starts with the vector table."""
    (program_header,) = struct.unpack_from("<I", elf, 28)
    _, offset, _, _, size = struct.unpack_from("<5I", elf, program_header)
    return elf[offset : offset + size]
