"""What a bundle says of its target, and the target here that it is replayed on."""

from dataclasses import replace

from hilt.passes.base.errors import ConfigError, Refusal, UnsupportedModel
from hilt.targets.ethosu.vela.settings import settings_problem
from hilt.targets.lab.file import ENTRIES, Lab
from hilt.targets.platforms import PLATFORMS
from hilt.targets.registry import TargetSpec, resolve

from ..triage.failure import Trial
from .manifest import TargetRecord, VelaRecord

_RUNS_ANYWHERE = "corstone-300:model"


def describe_target(engine: str, ran_on: str, spec: TargetSpec | None) -> TargetRecord:
    """`engine` and `ran_on` are the failure's. They tell which member of a pool ran, if any of `spec` did."""
    members = spec.members if spec else ()
    for member in members:
        is_named = ran_on == member.device or ran_on.startswith(f"{member.device}: ")
        if member.name == engine and (is_named or (len(members) == 1 and not member.npu)):
            return TargetRecord(name=engine, device=member.device, ran_on=ran_on, vela=vela_of(member))
    platform = PLATFORMS.get(engine.partition(":")[0])
    # An NPU goes by its name in the lab file. One that is in none has the default settings.
    if platform and platform.npu and not ran_on:
        return TargetRecord(name=engine, device="", ran_on="", vela=vela_of(TargetSpec(engine, platform, "")))
    return TargetRecord(
        name=engine, device=ran_on if platform and platform.npu else "", ran_on=ran_on, vela=None
    )


def vela_of(spec: TargetSpec) -> VelaRecord | None:
    if not spec.npu:
        return None
    settings = spec.vela_settings
    return VelaRecord(system_config=settings.system_config, memory_mode=settings.memory_mode)


def choose_target(recorded: TargetRecord, trial: Trial, named: str | None, lab: Lab | None) -> TargetSpec:
    """The one that the user named, or else the bundle's own and no other."""
    spec = _own_target(recorded, trial, lab) if named is None else resolve(named, lab)
    _require_fit(spec, recorded, trial)
    if named is None and spec.engine == "model":
        # A bundle of version 1 may come from a model that had no limit on its memory.
        spec = replace(spec, must_fit=False)
    vela = recorded.vela
    # A lab's device keeps its settings, which describe its hardware.
    if vela and spec.npu and not spec.device:
        problem = settings_problem(spec.npu, vela.system_config, vela.memory_mode)
        if not problem:
            keys = {"platform": spec.platform.name, "engine": spec.engine, **vela.model_dump()}
            return replace(spec, entry=ENTRIES[spec.engine].model_validate(keys))
        if named is None:
            raise ConfigError(
                f"this Vela lacks the bundle's settings ({problem}); "
                f"for its defaults, add --target {spec.name}"
            )
    return spec


def _own_target(recorded: TargetRecord, trial: Trial, lab: Lab | None) -> TargetSpec:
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
            f"  choose another with --target, such as --target {_suggestion(recorded, trial)}"
        ) from None
    return spec


def _require_fit(spec: TargetSpec, recorded: TargetRecord, trial: Trial) -> None:
    capabilities, kind = spec.capabilities, trial.segment.format
    if kind == "onnx":
        fits, what = capabilities.format == "onnx", "a float ONNX graph"
    elif kind == "tosa":
        profile = "int" if trial.evidence.quantized else "fp"
        fits = (capabilities.format, capabilities.profile) == ("tosa", profile)
        what = f"TOSA of the {'integer' if profile == 'int' else 'floating-point'} profile"
    else:
        fits, what = spec.npu is not None, "a quantized .tflite"
    if not fits:
        reason = f"it is {what}, made for {recorded.name}, and a replay does not lower the model again"
        cure = f"Choose a target that takes it, such as --target {_suggestion(recorded, trial)}."
        raise UnsupportedModel(spec.name, [Refusal(kind, "the bundle's program", reason)], cure)


def _suggestion(recorded: TargetRecord, trial: Trial) -> str:
    """The nearest target that needs no device, where there is one."""
    platform = PLATFORMS.get(recorded.name.partition(":")[0])
    if platform and "model" in platform.engines:
        return f"{platform.name}:model"
    if trial.segment.format == "tosa":
        return "tosa-int" if trial.evidence.quantized else "tosa-fp"
    return "gpu:onnxruntime" if trial.segment.format == "onnx" else _RUNS_ANYWHERE
