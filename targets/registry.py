"""Target names, and the engines that they stand for. The plugin loads this file, so engines import late."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING

from hilt.passes.errors import ConfigError

from .ethosu.npu import NPUS, Npu

if TYPE_CHECKING:
    from .engine import Engine

DEFAULT_TARGET = "tosa-int"


@dataclass(frozen=True)
class TargetSpec:
    """A target that this version can run, not yet opened."""

    given: str
    """As the user named it."""

    name: str
    """The engine's name."""

    system: str
    npu: Npu | None
    engine: str

    @property
    def description(self) -> str:
        return _ENGINES[self.system, self.engine].description.format(npu=self.npu and self.npu.name)

    def open(self) -> Engine:
        return _ENGINES[self.system, self.engine].open(self)


def _open_reference(spec: TargetSpec) -> Engine:
    from .tosa_reference import ReferenceEngine

    return ReferenceEngine(spec.name, "int" if spec.system == "tosa-int" else "fp")


def _open_model(spec: TargetSpec) -> Engine:
    from .ethosu.model_engine import ModelEngine

    assert spec.npu is not None
    return ModelEngine(spec.name, spec.npu)


@dataclass(frozen=True)
class _EngineEntry:
    description: str
    open: Callable[[TargetSpec], Engine]


_ENGINES = {
    ("tosa-int", ""): _EngineEntry("the TOSA reference model, integer profile", _open_reference),
    ("tosa-fp", ""): _EngineEntry("the TOSA reference model, floating-point profile", _open_reference),
    ("corstone-300", "model"): _EngineEntry(
        "Vela's command stream on hilt's functional model of the {npu}; no FVP or board", _open_model
    ),
}
"""By system and engine. A system's first entry is its default."""


@dataclass(frozen=True)
class _System:
    engines: tuple[str, ...] = ()
    """Names that are reserved for it, so that one that is not built is told apart from a typing error."""

    default_npu: Npu | None = None
    families: tuple[str, ...] = ()


_SYSTEMS = {
    "tosa-int": _System(),
    "tosa-fp": _System(),
    "corstone-300": _System(("board", "fvp", "qemu", "model"), Npu("u55", 128), ("u55", "u65")),
    "corstone-320": _System(("board", "fvp"), Npu("u85", 256), ("u85",)),
    "gpu": _System(("vulkan", "cuda", "onnxruntime")),
}

_PLATFORMS: dict[str, tuple[str, Npu | None]] = {
    **{name: (name, system.default_npu) for name, system in _SYSTEMS.items()},
    **{
        f"{name}-{npu.family}-{npu.macs}": (name, npu)
        for name, system in _SYSTEMS.items()
        for npu in NPUS
        if npu.family in system.families
    },
}


def resolve(target: str) -> TargetSpec:
    """The meaning of PLATFORM[:ENGINE], or a ConfigError."""
    if not isinstance(target, str):
        raise ConfigError(f"a target is a name such as 'corstone-300', not {target!r}")
    given = target.strip().lower()
    platform, colon, engine = given.partition(":")
    if platform not in _PLATFORMS:
        raise ConfigError(f"unknown target '{target}'{_suggestion(platform, platforms())}\n{_choices()}")
    system, npu = _PLATFORMS[platform]
    built = _engines_of(system)
    if not built:
        raise ConfigError(f"this version of hilt has no engine for {platform}\n{_choices()}")
    engine = engine if colon else built[0]
    if engine not in built:
        cure = " or ".join(_engine_name(platform, other) for other in built)
        reserved = _SYSTEMS[system].engines
        if engine in reserved:
            raise ConfigError(f"this version of hilt lacks the engine '{engine}' of {platform}; use {cure}")
        raise ConfigError(f"{platform} has no engine '{engine}'; use {cure}")
    return TargetSpec(given, _engine_name(platform, engine), system, npu, engine)


def resolve_all(values: Iterable[str]) -> list[TargetSpec]:
    """The targets in comma-separated lists, each engine once. No list at all means the default."""
    specs: dict[str, TargetSpec] = {}
    for value in list(values) or [DEFAULT_TARGET]:
        # A stray comma is harmless, but an empty list is probably an unset shell variable.
        for name in [name for name in value.split(",") if name.strip()] or [value]:
            spec = resolve(name)
            specs.setdefault(spec.name, spec)
    return list(specs.values())


def platforms() -> list[str]:
    """Those that this version has an engine for."""
    return [name for name, (system, _) in _PLATFORMS.items() if _engines_of(system)]


def _engines_of(system: str) -> list[str]:
    return [engine for owner, engine in _ENGINES if owner == system]


def _engine_name(platform: str, engine: str) -> str:
    return f"{platform}:{engine}" if engine else platform


def _suggestion(word: str, names: Iterable[str]) -> str:
    return "".join(
        f"; did you mean '{name}'?" for name in get_close_matches(word, list(names), n=1, cutoff=0.5)
    )


def _choices() -> str:
    return f"  targets: {', '.join(platforms())}"
