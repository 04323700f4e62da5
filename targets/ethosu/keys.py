"""The lab keys of an Ethos-U."""

from typing import Literal

from ..lab.entries import Entry, Text
from ..platform import Platform
from .platform import EthosUPlatform
from .vela.settings import settings_problem


class EthosUEntry(Entry):
    system_config: Text | None = None
    memory_mode: Text | None = None
    """Sections of Vela's `Arm/vela.ini`."""

    def problem(self, platform: Platform) -> str | None:
        assert isinstance(platform, EthosUPlatform)
        return settings_problem(platform.npu, self.system_config, self.memory_mode)


class ModelEntry(EthosUEntry):
    engine: Literal["model"]
