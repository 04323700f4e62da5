"""`hilt replay`: runs a bundle's programs again, and sets the new verdicts beside the recorded ones."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from textwrap import indent

import numpy as np

from hilt.passes.base.program import Array
from hilt.targets.engine import Engine
from hilt.targets.formats.tosa.reference import TOOL, ReferenceEngine
from hilt.targets.lab.file import Lab
from hilt.targets.registry import TargetSpec

from ..compare import judge
from ..compare.comparison import Finding
from ..compare.run import Evidence, Expected
from ..gather import execute
from ..text import printable
from ..triage.failure import Trial
from ..versions import versions
from .manifest import Manifest, VelaRecord
from .read import read_bundle
from .target import choose_target, vela_of

_TITLES = {"whole": "the whole program", "smallest": "the smallest failing subgraph"}


def replay(path: Path, target: str | None, lab: Lab | None) -> bool:
    """Print the findings, and say whether every program passes now."""
    bundle = read_bundle(path)
    manifest = bundle.manifest
    _say(*_recorded(path, manifest))
    spec = choose_target(manifest.target, next(iter(bundle.trials.values())), target, lab)
    _say(f"replaying on {spec.name} ({spec.description})", *_changes(manifest, spec))
    passed = True
    with closing(spec.open()) as engine:
        for scope, trial in bundle.trials.items():
            after = f", after {len(trial.earlier)} earlier run(s)" if trial.earlier else ""
            is_segment = scope == "whole" and trial.evidence.is_segment
            _say(f"{'the segment to blame' if is_segment else _TITLES[scope]}{after}")
            evidence, device = _run(engine, trial)
            before, now = (judge(each, bundle.tolerance) for each in (trial.evidence, evidence))
            _say(f"  recorded: {_verdict(before)}; now: {_verdict(now)}{f' on {device}' if device else ''}")
            _say(f"  outputs: {_likeness(evidence, trial.evidence)}")
            if now:
                _say(*(indent(line, "  ") for line in now.lines))
                passed = False
            else:
                _say(f"  compared with {' and '.join(evidence.compared_with)}, as recorded")
            if log := engine.take_log():
                _say("  the device's log:", indent(log.rstrip(), "    "))
    _say(f"verdict: {'passed' if passed else 'mismatch'}")
    return passed


def _run(engine: Engine, trial: Trial) -> tuple[Evidence, str]:
    for inputs in trial.earlier:
        execute(engine, trial.segment, inputs)
    execution = execute(engine, trial.segment, trial.inputs)
    evidence = replace(trial.evidence, engine=engine.name, precision=engine.capabilities.precision)
    if evidence.precision != trial.evidence.precision:  # which its rounding was measured for
        evidence = evidence.with_sizes(device_rounding=[None] * len(evidence.ports))
    was_reference = trial.evidence.reference is None and trial.evidence.engine in ("tosa-int", "tosa-fp")
    if was_reference and not isinstance(engine, ReferenceEngine):
        evidence = replace(evidence, reference=Expected(TOOL, trial.evidence.device))
    return evidence.with_execution(execution), execution.device


def _recorded(path: Path, manifest: Manifest) -> Iterator[str]:
    target = manifest.target
    yield f"{path}: {manifest.test or manifest.model}"
    yield f"recorded {manifest.created} on {target.name}{f' ({target.ran_on})' if target.ran_on else ''}"
    yield indent(manifest.message, "  ")
    if manifest.seeds:
        yield f"  seeds: {', '.join(f'{name} {seed}' for name, seed in manifest.seeds.items())}"


def _changes(manifest: Manifest, spec: TargetSpec) -> Iterator[str]:
    """What differs from the recording, and so may explain another verdict."""
    recorded = manifest.target.vela
    for vela in dict.fromkeys(filter(None, map(vela_of, spec.members))):
        then = "as recorded" if vela == recorded else f"recorded: {_settings(recorded)}"
        yield f"  Vela settings: {_settings(vela)} ({then})"
    precision = next(iter(manifest.trials.values())).precision
    if spec.capabilities.precision != precision:
        yield f"  precision: {spec.capabilities.precision}, with its default limits (recorded: {precision})"
    here = versions()
    differing = [
        f"  {name}: {here[name]} (recorded: {version})"
        for name, version in manifest.versions.items()
        if here.get(name, version) != version
    ]
    yield from differing or ["  versions: as recorded"]
    if absent := [name for name in manifest.versions if name not in here]:
        yield f"  not installed here: {', '.join(absent)}"


def _settings(vela: VelaRecord | None) -> str:
    return f"{vela.system_config}, {vela.memory_mode}" if vela else "none"


def _verdict(finding: Finding | None) -> str:
    return "mismatch" if finding else "passed"


def _likeness(now: Evidence, before: Evidence) -> str:
    changed = sum(_count_changed(*pair) for pair in zip(now.device, before.device, strict=True))
    total = sum(array.size for array in now.device)
    return f"{changed} of {total} values differ from the recorded ones" if changed else "the same as recorded"


def _count_changed(now: Array, before: Array) -> int:
    both_nan = (now != now) & (before != before)
    return int(np.count_nonzero((now != before) & ~both_nan))


def _say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)
