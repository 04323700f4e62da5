"""`hilt replay`: runs a bundle's programs again, and sets the new verdicts beside the recorded ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from textwrap import indent

import numpy as np

from hilt.passes.base.program import Array
from hilt.targets.lab.file import Lab
from hilt.targets.registry import TargetSpec

from ..call import Call
from ..compare.answers import Recording
from ..compare.run import Run
from ..compare.verdict import Verdict
from ..deployment import Deployment
from ..target import Target
from ..text import printable
from ..versions import versions
from .manifest import Manifest, VelaRecord
from .read import read_bundle
from .target import choose_target, vela_of

_TITLES = {"whole": "the whole program", "smallest": "the smallest failing subgraph"}


def replay(path: Path, target: str | None, lab: Lab | None) -> bool:
    """Print the verdicts, and say whether every program passes now."""
    bundle = read_bundle(path)
    manifest = bundle.manifest
    _say(*_recorded(path, manifest))
    spec = choose_target(manifest.target, next(iter(bundle.runs.values())), target, lab)
    _say(f"replaying on {spec.name} ({spec.description})", *_changes(manifest, spec))
    passed = True
    with Target(spec) as opened:
        for scope, run in bundle.runs.items():
            after = f", after {len(run.earlier)} earlier run(s)" if run.earlier else ""
            _say(
                f"{'the segment to blame' if scope == 'whole' and run.is_segment else _TITLES[scope]}{after}"
            )
            source = Recording.of(run)
            if target is None:  # a bundle of version 1 may come from a model that had no limit on its memory
                compiler = replace(source.segment.compiler, must_fit=False)
                source = replace(source, segment=replace(source.segment, compiler=compiler))
            deployment = Deployment(opened.session, source)
            for inputs in (*run.earlier, run.inputs):
                now = deployment.judge(Call(source.placed(inputs)), bundle.tolerance)
            _say(*_compared(now, Verdict(run, bundle.tolerance)))
            passed &= not now.failed
            if log := opened.session.engine.take_log():
                _say("  the device's log:", indent(log.rstrip(), "    "))
    _say(f"verdict: {'passed' if passed else 'mismatch'}")
    return passed


def _compared(now: Verdict, before: Verdict) -> Iterator[str]:
    where = f" on {now.run.device}" if now.run.device else ""
    yield f"  recorded: {_outcome(before)}; now: {_outcome(now)}{where}"
    yield f"  outputs: {_likeness(now.run, before.run)}"
    if now.failed:
        yield from (indent(line, "  ") for line in now.failed.lines())
    else:
        yield f"  compared with {' and '.join(now.run.compared_with)}, as recorded"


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
    for vela in {repr(each): each for each in map(vela_of, spec.members) if each}.values():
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
    if vela is None:
        return "none"
    sram = [f"{vela.sram_bytes:,} bytes of SRAM"] if vela.sram_bytes else []
    return ", ".join([vela.system_config, vela.memory_mode, *sram, *(vela.compiler_flags or ())])


def _outcome(verdict: Verdict) -> str:
    return "mismatch" if verdict.failed else "passed"


def _likeness(now: Run, before: Run) -> str:
    changed = sum(_count_changed(*pair) for pair in zip(now.outputs, before.outputs, strict=True))
    total = sum(array.size for array in now.outputs)
    return f"{changed} of {total} values differ from the recorded ones" if changed else "the same as recorded"


def _count_changed(now: Array, before: Array) -> int:
    both_nan = (now != now) & (before != before)
    return int(np.count_nonzero((now != before) & ~both_nan))


def _say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)
