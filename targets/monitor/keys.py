"""The lab keys of a device that runs the firmware."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from ..ethosu.keys import EthosUEntry
from ..ethosu.platform import EthosUPlatform
from ..lab.entries import Text
from ..platform import Platform


class FirmwareEntry(EthosUEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that one inference may take on the NPU."""

    firmware: Text | None = None
    """The user's own ELF file, in place of hilt's. It is on this machine, wherever the device is."""

    def with_files_read(self, platform: Platform, folder: Path) -> Self:
        read = super().with_files_read(platform, folder)
        if self.firmware is None:
            return read
        return read.model_copy(update={"firmware": str(folder / os.path.expanduser(self.firmware))})  # noqa: PTH111

    def problem(self, platform: Platform) -> str | None:
        """The user's firmware has what memory it has."""
        too_much = None if self.firmware else sram_problem(self.sram_bytes, platform)
        return too_much or super().problem(platform)


def sram_problem(sram_bytes: int | None, platform: Platform) -> str | None:
    """The firmware's memory is real, unlike that of the engine `model`."""
    assert isinstance(platform, EthosUPlatform)
    if (sram_bytes or 0) <= platform.sram_bytes:
        return None
    on_model = f", or check for a larger chip on {platform.name}:model" * ("model" in platform.engines)
    return (
        f"sram_bytes: {sram_bytes:,} is more than the {platform.sram_bytes:,} bytes of SRAM that the "
        f"firmware has on {platform.name}; lower it{on_model}"
    )
