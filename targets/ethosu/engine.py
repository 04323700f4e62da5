"""What all engines with an Ethos-U share: Vela compiles for them."""

from collections.abc import Mapping, Sequence
from typing import Any

from hilt.passes.base.cache.encoding import digest
from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import CompilerOptions, Segment

from ..engine import Artifact, Connections, Cost, DeviceSpec, Engine
from .compiled import Compiled, State
from .platform import EthosUPlatform
from .vela.capabilities import capabilities_of
from .vela.compiler import compile_segment, layer_costs, require_valid
from .vela.flags import with_files_read
from .vela.settings import VelaSettings, device_settings


class EthosUEngine(Engine):
    worker_modules = (
        "hilt.targets.formats.tosa.format",
        "tosa_tools.tosa_reference_model",
        "hilt.targets.ethosu.vela.refusals",
        "hilt.targets.ethosu.loaded",
    )

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        super().__init__(spec)
        platform = spec.platform
        assert isinstance(platform, EthosUPlatform)
        self.npu = platform.npu
        self.capabilities = capabilities_of(self.npu, self.name)
        self._keys = vars(spec.entry) if spec.entry else {}
        self.vela = device_settings(platform, self._keys)
        self._states: dict[object, State] = {}
        """Kept here, since other programs overwrite a device's arena, and a crash replaces the worker."""

    @property
    def settings(self) -> Mapping[str, Any]:
        chosen = {key: self._keys[key] for key in ("sram_bytes", "compiler_flags") if self._keys.get(key)}
        return {"system_config": self.vela.system_config, "memory_mode": self.vela.memory_mode, **chosen}

    @property
    def layout(self) -> object:
        return self.vela

    def compiler_options(self, sram_bytes: int | None, flags: Sequence[str]) -> CompilerOptions:
        options = CompilerOptions(sram_bytes, *with_files_read(flags, self.npu))
        settings = self.settings_with(options)
        if flags:  # before a model is lowered in vain
            require_valid(self.npu, settings)
        return options

    def settings_with(self, options: CompilerOptions) -> VelaSettings:
        """Raises a ConfigError for options that this engine cannot follow."""
        return self.vela.with_options(options, self.npu)

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        return self.compile(segment).metrics

    def costs(self, segment: Segment) -> Mapping[tuple[str, str], Cost] | None:
        return layer_costs(segment, self._compile_file(segment), self.settings_with(segment.compiler))

    def hashes(self, segment: Segment) -> Mapping[str, str]:
        compiled = self._compile_file(segment)
        return {"stream": digest([compiled.payload, compiled.constants])[:12]}

    def artifact(self, segment: Segment) -> Artifact:
        from .vela.artifact import artifact_of

        return artifact_of(segment, self._compile_file(segment), self.settings_with(segment.compiler))

    def compile(self, segment: Segment) -> Compiled:
        """To one stream."""
        if (compiled := self._compile_file(segment)).is_in_parts:
            several = Refusal("graph", "the whole model", "Vela makes several NPU programs of it")
            raise UnsupportedModel(self.name, compiled.on_cpu or [several])
        return compiled

    def _compile_file(self, segment: Segment) -> Compiled:
        return compile_segment(segment, self.npu, self.name, self.settings_with(segment.compiler))

    def close(self) -> None:
        self._states.clear()
