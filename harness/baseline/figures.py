"""The figures of a check, and how far they may move."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..evaluate.score import METRICS
from ..records import CheckRecord

SCORES = (*METRICS, "score", "agreement")
"""An evaluation's. "score" is any metric of the user's own."""

REAL = (*SCORES, "sqnr_db")
"""Higher is better. The others are counts, and lower is better."""

NAMES = (*REAL, "cycles", "estimated_cycles", "sram_bytes", "flash_bytes")

Figures = Mapping[str, float]
"""One check's, by name. A figure is only ever compared with one of the same name."""

_SQNR_CEILING_DB = 100.0
"""Above it there is only the rounding of float32, which differs from one CPU to the next."""


@dataclass(frozen=True)
class Thresholds:
    sqnr_db: float = 1.0
    cycles_percent: float = 5.0
    memory_percent: float = 2.0
    score: float = 0.01

    def of(self, name: str) -> float:
        if name in SCORES:
            return self.score
        if name == "sqnr_db":
            return self.sqnr_db
        return self.cycles_percent if name.endswith("cycles") else self.memory_percent


_JITTER = {"sqnr_db": 0.1, "cycles": 1.0, "cosine": 1e-5, "score": 1e-5}
"""In the units of `loss`, what may differ between two runs of the same code. The rest are exact."""


def figures_of(record: CheckRecord) -> Figures:
    """Rounded as the file holds them."""
    figures: dict[str, float] = {}
    if score := record.score:
        figures[score["metric"] if score["metric"] in METRICS else "score"] = round(score["device"], 6) + 0.0
        figures |= {} if score["agreement"] is None else {"agreement": round(score["agreement"], 6)}
    if record.sqnr_db is not None and not math.isnan(record.sqnr_db):
        figures["sqnr_db"] = round(float(record.sqnr_db), 1) + 0.0  # which turns -0.0 into 0.0
    return figures | {name: round(record.metrics[name]) for name in NAMES if name in record.metrics}


def loss(name: str, old: float, new: float) -> float:
    """How much worse `new` is: in percent for a count, else in its own unit. Negative if it is better."""
    if name in SCORES:
        return round(old - new, 6)
    if name == "sqnr_db":
        old, new = min(old, _SQNR_CEILING_DB), min(new, _SQNR_CEILING_DB)
        return 0.0 if old == new else round(old - new, 6)
    if old == 0:
        return math.inf if new else 0.0
    return 100 * (new - old) / old


def regressions(old: Figures, new: Figures, thresholds: Thresholds) -> list[str]:
    """A line for each figure that is worse by more than its threshold."""
    lines = []
    for name in NAMES:
        if name in old and name in new and (lost := loss(name, old[name], new[name])) > thresholds.of(name):
            sign, unit = ("-", " dB" * (name == "sqnr_db")) if name in REAL else ("+", "%")
            amount = f"{lost:g}" if name in SCORES else f"{lost:.1f}"
            change = f"{sign}{amount}{unit}; allowed: {thresholds.of(name):g}{unit}"
            lines.append(f"{name} was {old[name]:,}, is now {new[name]:,} ({change})")
    return lines


def has_improved(old: Figures, new: Figures, thresholds: Thresholds) -> bool:
    return any(-loss(name, old[name], new[name]) > thresholds.of(name) for name in old.keys() & new.keys())


def settled(old: Figures, new: Figures, thresholds: Thresholds) -> Figures:
    """What an update writes: `new`, but the old value where they differ only by jitter."""

    def is_jitter(name: str) -> bool:
        return abs(loss(name, old[name], new[name])) <= min(_JITTER.get(name, 0), thresholds.of(name))

    return {name: old[name] if name in old and is_jitter(name) else value for name, value in new.items()}


def worst(results: Sequence[Figures]) -> Figures:
    """Of one check that ran on several devices of one kind, so that each of them passes afterwards."""
    return {
        name: (min if name in REAL else max)(values)
        for name in NAMES
        if (values := [figures[name] for figures in results if name in figures])
    }
