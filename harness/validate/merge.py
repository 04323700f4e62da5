"""One report from several, as of labs that have each taken some operators."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hilt.passes.base.errors import ConfigError, InputError

from . import report
from .bundles import Bundles
from .results import Level, Outcome, Status, Validation
from .stored import difference, read_validation

# Of two results of one test the earlier here counts, so that no wrong result is lost.
_ORDER = (
    *(Status.FAILED, Status.EXPLAINED, Status.PASSED, Status.NOT_ACCEPTED, Status.COMPILER_BROKE),
    *(Status.DEVICE_FAULT, Status.ERROR, Status.NOT_RUN),
)


def merge(places: Sequence[Path], folder: Path) -> Validation:
    folders = [place if place.is_dir() else place.parent for place in places]
    if folder.resolve() in (each.resolve() for each in folders):
        raise ConfigError(
            f"the merged report would replace the one in {folder}; choose another with --output"
        )
    first, *_ = parts = list(map(read_validation, places))
    for place, part in zip(places, parts, strict=True):
        if why := difference(first, part):
            raise InputError(f"{places[0]} and {place} cannot be merged: {why}")
    found = [
        (outcome, source) for part, source in zip(parts, folders, strict=True) for outcome in part.outcomes
    ]
    chosen: dict[tuple[str, str], tuple[Outcome, Path]] = {}
    for outcome, source in found:
        other, _ = chosen.setdefault(key := (outcome.operator, outcome.test), (outcome, source))
        if _ORDER.index(outcome.status) < _ORDER.index(other.status):
            chosen[key] = outcome, source

    merged = _without_outcomes(parts)
    report.require_room(folder)
    (bundles := Bundles(folder, str)).clear()
    merged.outcomes = [replace(each, bundle=bundles.copy(each, source)) for each, source in chosen.values()]
    report.save(merged, folder)
    return merged


def _without_outcomes(parts: Sequence[Validation]) -> Validation:
    operators = list(dict.fromkeys(each for part in parts for each in part.operators))
    is_full = all(any(each in x.operators and x.level == "full" for x in parts) for each in operators)
    level: Level = "full" if is_full else "quick"
    done = dict(
        sorted((pair for part in parts for pair in part.done.items()), key=lambda pair: pair[1] == "full")
    )
    left = [each for each in operators if done.get(each) not in (level, "full")]
    devices = [device for part in parts for device in part.devices]
    return replace(
        parts[0],
        operators=operators,
        level=level,
        started=min(part.started for part in parts),
        seconds=sum(part.seconds for part in parts),
        devices=[each for index, each in enumerate(devices) if each not in devices[:index]],
        unfinished=f"no report has finished {', '.join(left)}" if left else None,
        done=done,
    )
