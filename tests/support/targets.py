"""Engines and targets that no lab file describes."""

from dataclasses import dataclass, field

from hilt.harness import Target
from hilt.targets.engine import DeviceSpec, Engine
from hilt.targets.platform import Platform
from hilt.targets.platforms import platforms
from hilt.targets.registry import TargetSpec


def engine_of(name, **keys):
    """The bare engine PLATFORM[:ENGINE], with these lab keys."""
    platform, _, engine = name.partition(":")
    spec = DeviceSpec(platforms()[platform], engine)
    entry = spec.engine_type.entry_type()(platform=platform, engine=engine, **keys) if keys else None
    return DeviceSpec(spec.platform, engine, "", entry).create()


def model_of(npu, **keys):
    return engine_of(f"corstone-{320 if npu.family == 'u85' else 300}-{npu.family}-{npu.macs}:model", **keys)


@dataclass(frozen=True, kw_only=True)
class _Opened(TargetSpec):
    opened: Engine = field(compare=False)

    def open(self, connections=None, roster=None):
        return self.opened

    def create(self, connections=None):
        return self.opened


def target_on(engine, triage_seconds=None):
    """A target on an engine that a test has made, or tampered with."""
    spec = getattr(engine, "spec", None) or DeviceSpec(Platform(engine.name, {}), "")
    opened = _Opened(spec.platform, spec.engine, spec.device, spec.entry, requested=spec.name, opened=engine)
    engine.spec = getattr(engine, "spec", opened)
    target = Target(opened)
    target.triage_seconds = triage_seconds
    return target
