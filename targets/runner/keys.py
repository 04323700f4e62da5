"""The lab keys of a device that may run the user's own runner."""

from typing import Literal

from ..monitor.keys import FirmwareEntry
from ..platform import Platform


class RunnerEntry(FirmwareEntry):
    runner: Literal["mlek", "executorch"] | None = None
    """How `firmware` takes a model."""

    def problem(self, platform: Platform) -> str | None:
        if self.runner and not self.firmware:
            return "runner: it needs `firmware`, the runner's ELF file"
        if self.firmware and not self.runner:
            return 'firmware: it needs `runner`, which says how it takes a model: "mlek" or "executorch"'
        return super().problem(platform)
