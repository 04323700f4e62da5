"""What all engines with an Ethos-U share: Vela compiles for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hilt.passes.base.program import CompilerOptions, Segment

from ..engine import Connections, DeviceSpec, Engine
from .compiled import Compiled, State
from .platform import EthosUPlatform
from .vela.capabilities import capabilities_of
from .vela.compiler import compile_segment
from .vela.settings import VelaSettings, default_settings


class EthosUEngine(Engine):
    worker_modules = (
        "hilt.targets.formats.tosa.reference",
        "tosa_tools.tosa_reference_model",
        "hilt.targets.ethosu.vela.refusals",
        "hilt.targets.ethosu.model",
    )

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        super().__init__(spec)
        platform = spec.platform
        assert isinstance(platform, EthosUPlatform)
        self.npu = platform.npu
        self.capabilities = capabilities_of(self.npu, self.name)
        default = replace(
            default_settings(self.npu), sram_bytes=platform.sram_bytes, ddr_bytes=platform.ddr_bytes
        )
        self.vela = VelaSettings(
            **{key: getattr(spec.entry, key, None) or x for key, x in vars(default).items()}
        )
        self._states: dict[object, State] = {}
        """Kept here, since other programs overwrite a device's arena, and a crash replaces the worker."""

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"system_config": self.vela.system_config, "memory_mode": self.vela.memory_mode}

    @property
    def layout(self) -> object:
        return self.vela

    def compiler_options(self, sram_bytes: int | None, flags: Sequence[str]) -> CompilerOptions:
        return CompilerOptions(sram_bytes, tuple(flags))

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        return self.compile(segment).metrics

    def compile(self, segment: Segment) -> Compiled:
        return compile_segment(segment, self.npu, self.name, self.vela)

    def close(self) -> None:
        self._states.clear()
