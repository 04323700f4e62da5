"""What a bundle says of its target, and the target here that it is replayed on."""

from dataclasses import replace

from hilt.passes.base.errors import ConfigError, Refusal, UnsupportedModel
from hilt.targets.engine import DeviceSpec
from hilt.targets.formats import format_of
from hilt.targets.lab.file import Lab
from hilt.targets.platforms import platforms
from hilt.targets.registry import TargetSpec, resolve

from ..compare.run import Run
from ..triage.failure import Failure
from .manifest import TargetRecord, VelaRecord


def describe_target(failure: Failure) -> TargetRecord:
    spec = failure.ran_on
    return TargetRecord(name=spec.name, device=spec.device, ran_on=failure.device, vela=vela_of(spec))


def vela_of(spec: DeviceSpec) -> VelaRecord | None:
    settings = {**spec.create().settings, "compiler_files": getattr(spec.entry, "compiler_files", None)}
    return VelaRecord.model_validate(settings) if "memory_mode" in settings else None


def choose_target(recorded: TargetRecord, run: Run, named: str | None, lab: Lab | None) -> TargetSpec:
    """The one that the user named, or else the bundle's own and no other."""
    spec = _own_target(recorded, run, lab) if named is None else resolve(named, lab)
    _require_fit(spec, recorded, run)
    # A lab's device keeps its settings, which describe its hardware.
    if recorded.vela and not spec.device and vela_of(spec):
        keys = {"platform": spec.platform.name, "engine": spec.engine, **recorded.vela.model_dump()}
        entry = spec.engine_type.entry_type().model_validate(keys)
        if not (problem := entry.problem(spec.platform)):
            return replace(spec, entry=entry)
        if named is None:
            raise ConfigError(
                f"this Vela lacks the bundle's settings ({problem}); "
                f"for its defaults, add --target {spec.name}"
            )
    return spec


def _own_target(recorded: TargetRecord, run: Run, lab: Lab | None) -> TargetSpec:
    try:
        if lab and recorded.device in lab.devices:
            spec = resolve(recorded.device, lab)
            if spec.name != recorded.name:
                raise ConfigError(f"the device of that name in {lab.path} is a {spec.name}")
        elif recorded.device and not (recorded.name.endswith(":model") and recorded.vela):
            raise ConfigError(f"{lab.path} does not list it" if lab else "there is no lab file (see --lab)")
        else:  # the functional model is the same in every lab, given its settings
            spec = resolve(recorded.name)
        spec.require_tools()
    except ConfigError as error:
        what = f"{recorded.device} ({recorded.name})" if recorded.device else recorded.name
        raise ConfigError(
            f"the bundle's target {what} is not available here: {error}\n"
            f"  choose another with --target, such as --target {_suggestion(recorded, run)}"
        ) from None
    return spec


def _require_fit(spec: TargetSpec, recorded: TargetRecord, run: Run) -> None:
    capabilities, segment = spec.capabilities, run.segment
    assert segment is not None
    program = format_of(segment).parts(segment)
    on_device = [each for each in (program.segments if program else [segment]) if each.on_device]
    if (
        not all(capabilities.runs(x.format) for x in on_device)
        or (capabilities.profile == "int") != run.quantized
    ):
        what = format_of(segment).describe(run.quantized)
        reason = f"it is {what}, made for {recorded.name}, and a replay does not lower the model again"
        cure = f"Choose a target that takes it, such as --target {_suggestion(recorded, run)}."
        raise UnsupportedModel(spec.name, [Refusal(segment.format, "the bundle's program", reason)], cure)


def _suggestion(recorded: TargetRecord, run: Run) -> str:
    """The nearest target that needs no device, where there is one."""
    platform = platforms().get(recorded.name.partition(":")[0])
    if platform and "model" in platform.engines:
        return f"{platform.name}:model"
    assert run.segment is not None
    return format_of(run.segment).usual_target(run.quantized)
