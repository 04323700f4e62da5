"""Target names, and the engines that they stand for. The plugin loads this file, so engines import late."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError

from .engine_kinds import KINDS, Connections
from .ethosu.vela.settings import VelaSettings, default_settings
from .lab.redaction import Redactor
from .platforms import PLATFORMS, Platform

if TYPE_CHECKING:
    from hilt.passes.base.capabilities import Capabilities

    from .engine import Engine
    from .ethosu.npu import Npu
    from .lab.entries import Entry
    from .lab.file import Lab
    from .lab.pool.roster import Roster

DEFAULT_TARGET = "tosa-int"


@dataclass(frozen=True)
class TargetSpec:
    """A target, not yet opened."""

    given: str
    """As the user named it."""

    platform: Platform
    engine: str
    device: str = ""
    """Its name in the lab file, if it is from there."""

    entry: Entry | None = field(default=None, compare=False)

    others: tuple[TargetSpec, ...] = ()
    """The rest of the pool, where the target matches several of the lab's devices."""

    left_out: tuple[TargetSpec, ...] = ()
    """Devices that the target matches too, but that only simulate those of its pool."""

    must_fit: bool = True
    """As in `VelaSettings`."""

    @property
    def members(self) -> tuple[TargetSpec, ...]:
        """One for each device."""
        return (replace(self, others=(), left_out=()), *self.others)

    @property
    def name(self) -> str:
        """The engine's name, or the platform's for a pool of several engines."""
        is_one_engine = self.engine and all(other.engine == self.engine for other in self.others)
        return f"{self.platform.name}:{self.engine}" if is_one_engine else self.platform.name

    @property
    def npu(self) -> Npu | None:
        return self.platform.npu

    @property
    def vela_settings(self) -> VelaSettings:
        """Of a target with an NPU: its defaults, but for what the lab file sets."""
        assert self.npu is not None
        default = vars(replace(default_settings(self.npu), must_fit=self.must_fit))
        return VelaSettings(**{key: getattr(self.entry, key, None) or default[key] for key in default})

    @property
    def redactor(self) -> Redactor:
        return self.entry.redactor if self.entry else Redactor()

    @property
    def description(self) -> str:
        if self.others or self.left_out:
            parts = [member.description for member in self.members]
            if names := ", ".join(f"{each.device} ({each.engine})" for each in self.left_out):
                parts.append(f"left out, as no simulator or CPU stands in: {names}")
            return "; ".join(parts)
        what = KINDS[self.engine].describe(self)
        return f"{self.device}: {what}" if self.device else what

    @property
    def capabilities(self) -> Capabilities:
        return KINDS[self.engine].capabilities(self)

    def require_tools(self) -> None:
        """Raise a ConfigError if a program that the engine needs is not installed. Starts nothing."""
        for member in self.members:
            with member.redactor:
                KINDS[member.engine].require_tools(member)

    def open(self, connections: Connections | None = None, roster: Roster | None = None) -> Engine:
        """Simulators stay up in `connections`, and health is kept in `roster`, when the engine is closed."""
        self.require_tools()
        if modules := KINDS[self.engine].worker_modules:
            from hilt.passes.base.worker import start_worker

            start_worker(*modules)
        if not self.device and self.engine not in ("fvp", "qemu"):
            return KINDS[self.engine].open(self, connections)
        from .lab.pool.engine import PoolEngine

        return PoolEngine(self, connections, roster)


def resolve(target: str, lab: Lab | None = None) -> TargetSpec:
    """The meaning of PLATFORM[:ENGINE] or of a device's name, or a ConfigError."""
    if not isinstance(target, str):
        raise ConfigError(f"a target is a name such as 'corstone-300', not {target!r}")
    given, devices = target.strip().lower(), lab.devices if lab else {}
    for device, entry in devices.items():
        if device.lower() == given:
            return TargetSpec(device, PLATFORMS[entry.platform], entry.engine, device, entry)

    name, colon, engine = given.partition(":")
    if name not in PLATFORMS:
        known = [*PLATFORMS, *devices]
        begun = [each for each in known if each.startswith(name)]
        close = get_close_matches(name, begun or known, n=1, cutoff=0.5)
        suggestion = "".join(f"; did you mean '{each}'?" for each in close)
        raise ConfigError(
            f"unknown target '{target}'{suggestion}\n  targets: {', '.join([*PLATFORMS, *devices])}"
        )
    platform = PLATFORMS[name]
    if colon and engine not in platform.engines:
        cure = " or ".join(f"{name}:{each}" for each in platform.engines) or name
        raise ConfigError(f"{name} has no engine '{engine}'; use {cure}")

    members = [
        TargetSpec(given, platform, entry.engine, device, entry)
        for device, entry in devices.items()
        if PLATFORMS[entry.platform].is_like(platform) and engine in ("", entry.engine)
    ]
    if members:
        return _pool(members)
    if engine == "board":
        where = f"{lab.path} lists none" if lab else "no lab file was found (see --hilt-lab)"
        raise ConfigError(
            f"{given} needs a board, and {where}; add a table [devices.NAME] with "
            f'platform = "{name}", engine = "board" and its serial port'
        )
    return TargetSpec(given, platform, engine or _default_engine(platform))


def _pool(matches: list[TargetSpec]) -> TargetSpec:
    fidelity = {each: KINDS[each.engine].fidelity(each) for each in matches}
    highest = max(fidelity.values())
    first, *others = (each for each in matches if fidelity[each] == highest)
    # A model is lowered before its device is chosen, so one program must suit them all.
    for other in others:
        ours, theirs = vars(first.capabilities), vars(other.capabilities)
        if differences := [key for key in ours if key != "target" and ours[key] != theirs[key]]:
            raise ConfigError(
                f"{first.given} matches {first.device} ({first.name}) and {other.device} ({other.name}), "
                f"which cannot share a program: they differ in {', '.join(differences)}. Name the devices "
                f"themselves, as in --target={first.device},{other.device}"
            )
    left_out = tuple(each for each in matches if fidelity[each] < highest)
    return replace(first, others=tuple(others), left_out=left_out)


def _default_engine(platform: Platform) -> str:
    if "fvp" not in platform.engines:
        return platform.engines[0] if platform.engines else ""
    has_fvp = KINDS["fvp"].is_installed(TargetSpec(platform.name, platform, "fvp"))
    return "fvp" if has_fvp or "model" not in platform.engines else "model"


def resolve_all(values: Iterable[str], lab: Lab | None = None) -> list[TargetSpec]:
    """The targets in comma-separated lists, each engine once. No list at all means the default."""
    specs: dict[tuple[str, ...], TargetSpec] = {}
    for value in list(values) or [DEFAULT_TARGET]:
        # A stray comma is harmless, but an empty list is probably an unset shell variable.
        for name in [name for name in value.split(",") if name.strip()] or [value]:
            spec = resolve(name, lab)
            specs.setdefault((spec.name, *(member.device for member in spec.members)), spec)
    return list(specs.values())
