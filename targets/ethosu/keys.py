"""The lab keys of an Ethos-U."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from hilt.passes.base.errors import ConfigError

from ..lab.entries import Entry, Text
from ..platform import Platform
from .platform import EthosUPlatform
from .vela.compiler import require_valid
from .vela.flags import with_files_read
from .vela.settings import device_settings, settings_problem


class EthosUEntry(Entry):
    system_config: Text | None = None
    memory_mode: Text | None = None
    """Sections of Vela's `Arm/vela.ini`, or of a file that the flags name."""

    sram_bytes: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    compiler_flags: list[str] | None = None
    compiler_files: dict[str, str] | None = Field(default=None, repr=False)
    """No key of a lab file: by name, the text of each file that the flags name."""

    def with_files_read(self, platform: Platform, folder: Path) -> Self:
        assert isinstance(platform, EthosUPlatform)
        if self.compiler_files is not None:
            raise ConfigError('compiler_files: unknown key; write compiler_flags = ["--config=board.ini"]')
        if self.compiler_flags is None:
            return self
        flags, files = with_files_read(self.compiler_flags, platform.npu, folder)
        read = {"compiler_flags": list(flags) or None, "compiler_files": dict(files) or None}
        return self.model_copy(update=read)

    def problem(self, platform: Platform) -> str | None:
        assert isinstance(platform, EthosUPlatform)
        named = (None, None) if self.compiler_files else (self.system_config, self.memory_mode)
        if problem := settings_problem(platform.npu, *named):
            return problem
        try:
            if self.compiler_flags:
                require_valid(platform.npu, device_settings(platform, vars(self)))
        except ConfigError as error:
            return str(error)
        return super().problem(platform)


class ModelEntry(EthosUEntry):
    engine: Literal["model"]
