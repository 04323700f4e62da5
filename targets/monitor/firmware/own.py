"""Firmware that the user has built."""

import re
from pathlib import Path

from hilt.passes.base.errors import ConfigError

from .build import Firmware

_LARGEST = 1 << 30
_ARM_EXECUTABLE = re.compile(rb"\x7fELF\x01\x01.{10}\x02\x00\x28\x00", re.DOTALL)
_BANNER = re.compile(rb"hilt firmware ([0-9a-f]{16})")


def read_firmware(elf: Path) -> bytes:
    try:
        if elf.stat().st_size > _LARGEST or not elf.is_file():
            raise OSError(0, "it is no file of at most 1 GiB")
        data = elf.read_bytes()
    except OSError as error:
        raise ConfigError(
            f"the lab file's `firmware`, {elf}, cannot be read: {error.strerror}. "
            "Build it, or correct the path."
        ) from None
    if not _ARM_EXECUTABLE.match(data):
        raise ConfigError(
            f"the lab file's `firmware`, {elf}, is no ELF executable for a Cortex-M. "
            "Name the .elf or .axf file that the linker wrote."
        )
    return data


def ported_firmware(elf: Path) -> Firmware:
    """The monitor in a port of the user's. Its flat image, if it has one, lies beside it."""
    if not (banner := _BANNER.search(read_firmware(elf))):
        raise ConfigError(
            f"the lab file's `firmware`, {elf}, does not hold hilt's monitor, which a board must run. "
            "Build it from the sources that `hilt firmware` writes."
        )
    return Firmware(elf, elf.with_suffix(".bin"), banner[1].decode())
