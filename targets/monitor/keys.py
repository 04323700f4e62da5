"""The lab keys of a device that runs the firmware."""

from typing import Annotated

from pydantic import Field

from ..ethosu.keys import EthosUEntry
from ..ethosu.platform import EthosUPlatform
from ..platform import Platform


class FirmwareEntry(EthosUEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that one inference may take on the NPU."""

    def problem(self, platform: Platform) -> str | None:
        return sram_problem(self.sram_bytes, platform) or super().problem(platform)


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
