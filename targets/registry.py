"""Target names, and the engines that they stand for. The plugin loads this file, so engines import late."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError

from .engine import Connections, DeviceSpec, Engine
from .platform import Platform
from .platforms import platforms, unusable_platforms, why_unusable

if TYPE_CHECKING:
    from hilt.passes.base.capabilities import Capabilities

    from .lab.file import Lab
    from .lab.pool.roster import Roster

DEFAULT_TARGET = "tosa-int"


@dataclass(frozen=True, kw_only=True)
class TargetSpec(DeviceSpec):
    """A target, not yet opened: one device, or the first of a pool."""

    requested: str
    """As the user named it."""

    lab: Path | None = None
    """The lab file that was read, whether or not it lists the device."""

    others: tuple[TargetSpec, ...] = ()
    """The rest of the pool, where the target matches several of the lab's devices."""

    left_out: tuple[TargetSpec, ...] = ()
    """Devices that the target matches too, but that only simulate those of its pool."""

    @property
    def members(self) -> tuple[TargetSpec, ...]:
        """One for each device."""
        return (replace(self, others=(), left_out=()), *self.others)

    @property
    def name(self) -> str:
        """The engine's name, or the platform's for a pool of several engines."""
        is_one_engine = all(other.engine == self.engine for other in self.others)
        return super().name if is_one_engine else self.platform.name

    @property
    def description(self) -> str:
        if not (self.others or self.left_out):
            return super().description
        parts = [member.description for member in self.members]
        if names := ", ".join(f"{each.device} ({each.engine})" for each in self.left_out):
            parts.append(f"left out, as no simulator or CPU stands in: {names}")
        return "; ".join(parts)

    @property
    def capabilities(self) -> Capabilities:
        return self.create().capabilities

    def require_tools(self) -> None:
        """Raise a ConfigError if a program that the engine needs is not installed. Starts nothing."""
        for member in self.members:
            with member.redactor:
                member.create().require_tools()

    def start_worker(self) -> None:
        """It then loads its tools while this process is busy with its own."""
        if modules := self.engine_type.worker_modules:
            from hilt.passes.base.worker import start_worker

            start_worker(*modules)

    def open(self, connections: Connections | None = None, roster: Roster | None = None) -> Engine:
        """Simulators stay up in `connections`, and health is kept in `roster`, when the engine is closed."""
        self.require_tools()
        self.start_worker()
        if not self.device and not self.engine_type.is_supervised:
            return self.create(connections)
        from .lab.pool.engine import PoolEngine

        return PoolEngine(self, self.requested, self.members, connections, roster)


def resolve(target: str, lab: Lab | None = None) -> TargetSpec:
    """The meaning of PLATFORM[:ENGINE] or of a device's name, or a ConfigError."""
    if not isinstance(target, str):
        raise ConfigError(f"a target is a name such as 'corstone-300', not {target!r}")
    return replace(_resolved(target, lab), lab=lab.path if lab else None)


def _resolved(target: str, lab: Lab | None) -> TargetSpec:
    requested, devices, known = target.strip().lower(), lab.devices if lab else {}, platforms()
    for device, entry in devices.items():
        if device.lower() == requested:
            return TargetSpec(known[entry.platform], entry.engine, device, entry, requested=device)

    name, colon, engine = requested.partition(":")
    canonical = known[name].canonical_name if name in known else name
    if why := why_unusable(name) or (lab and lab.why_unusable(canonical)):
        raise ConfigError(why)
    if name not in known:
        names = [*known, *devices]
        begun = [each for each in names if each.startswith(name)]
        close = get_close_matches(name, begun or names, n=1, cutoff=0.5)
        suggestion = "".join(f"; did you mean '{each}'?" for each in close)
        lines = [f"unknown target '{target}'{suggestion}", f"targets: {', '.join(names)}"]
        raise ConfigError("\n  ".join([*lines, *unusable_platforms().values()]))
    platform = known[name]
    if colon and engine not in platform.engine_names:
        cure = " or ".join(f"{name}:{each}" for each in platform.engine_names) or name
        raise ConfigError(f"{name} has no engine '{engine}'; use {cure}")

    members = [
        TargetSpec(platform, entry.engine, device, entry, requested=requested)
        for device, entry in devices.items()
        if known[entry.platform].canonical_name == platform.canonical_name and engine in ("", entry.engine)
    ]
    if members:
        return _pool(members)
    if engine == "board":
        where = f"{lab.path} lists none" if lab else "no lab file was found (see --hilt-lab)"
        raise ConfigError(
            f"{requested} needs a board, and {where}; add a table [devices.NAME] with "
            f'platform = "{name}", engine = "board" and its serial port'
        )
    return TargetSpec(platform, engine or _default_engine(platform), requested=requested)


def _pool(matches: list[TargetSpec]) -> TargetSpec:
    fidelity = {each: each.create().fidelity for each in matches}
    highest = max(fidelity.values())
    first, *others = (each for each in matches if fidelity[each] == highest)
    # A model is lowered before its device is chosen, so one program must suit them all.
    for other in others:
        ours, theirs = ({**vars(x.capabilities), "runtime": x.create().runtime} for x in (first, other))
        if differences := [key for key in ours if key != "target" and ours[key] != theirs[key]]:
            raise ConfigError(
                f"{first.requested} matches {first.device} ({first.name}) and {other.device} ({other.name}), "
                f"which cannot share a program: they differ in {', '.join(differences)}. Name the devices "
                f"themselves, as in --target={first.device},{other.device}"
            )
    left_out = tuple(each for each in matches if fidelity[each] < highest)
    return replace(first, others=tuple(others), left_out=left_out)


def _default_engine(platform: Platform) -> str:
    *preferred, last = platform.defaults or [next(iter(platform.engines))]
    return next((each for each in preferred if platform.is_installed(each)), last)


def resolve_all(values: Iterable[str], lab: Lab | None = None) -> list[TargetSpec]:
    """The targets in comma-separated lists, each engine once. No list at all means the default."""
    specs: dict[tuple[str, ...], TargetSpec] = {}
    for value in list(values) or [DEFAULT_TARGET]:
        # A stray comma is harmless, but an empty list is probably an unset shell variable.
        for name in [name for name in value.split(",") if name.strip()] or [value]:
            spec = resolve(name, lab)
            specs.setdefault((spec.name, *(member.device for member in spec.members)), spec)
    return list(specs.values())
