"""What is kept of a run and of each of its results."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

RED = ("mismatch", "regression", "lab", "crashed", "error", "failed", "unsupported")
GREEN = ("passed", "weak", "uncompared", "flaky")
"""Outcomes. A known failure is neither, and a skipped or unfinished test leaves no entry."""

FIGURES: Mapping[str, Callable[[Iterable[float]], float]] = {
    "sqnr_db": min,
    "score": min,
    "cycles": sum,
    "estimated_cycles": sum,
    "sram_bytes": max,
    "flash_bytes": max,
}
"""Each with the way from a test's checks to one value."""

HASHES = ("model", "data", "program", "stream", "firmware")
SEPARATOR = " and "
"""Between devices. A GPU's name has commas."""

_UNSTEADY = ("retried", "reset", "unhealthy", "timeout")


@dataclass(frozen=True)
class Run:
    name: str
    """For sentences, such as "run 4 (2026-03-01)"."""

    versions: Mapping[str, str]
    commit: str = ""


@dataclass(frozen=True)
class Entry:
    run: Run
    outcome: str
    figures: Mapping[str, float]
    facts: Mapping[str, str]
    """Its hashes and settings, its "device", and under "unsteady" the devices that needed a second try."""

    @property
    def is_red(self) -> bool:
        return self.outcome in RED


def run_of(run: Mapping[str, Any], name: str) -> Run:
    """`run` is a report's."""
    about = ", ".join(filter(None, (str(run.get("label") or ""), str(run["started"])[:10])))
    versions = {str(key): str(value) for key, value in run["versions"].items()}
    if code := run.get("hilt_code"):
        versions["hilt"] += f"+{code}"
    return Run(f"{name} ({about})", versions, str(run.get("commit") or ""))


def entry_of(result: Mapping[str, Any], run: Run) -> Entry | None:
    if (outcome := result["outcome"]) not in (*RED, *GREEN, "known"):
        return None
    checks, incidents = result["checks"], result["incidents"]
    # A device that gives no result is known only by its incidents.
    devices = {each["device"] or each["engine"] for each in checks if each["outcome"] != "error"}
    unsteady = {each["device"] for each in incidents if each["kind"] in _UNSTEADY}
    devices |= {each["device"] for each in incidents} if outcome == "lab" else set()
    problems = [each for attempt in (result, *result.get("reruns", ())) for each in attempt["problems"]]
    if outcome == "flaky" or any((each.get("diagnosis") or {}).get("flaky") for each in problems):
        again = {each["device"] or each["engine"] for x in result.get("reruns", ()) for each in x["checks"]}
        unsteady |= again or devices
    facts = {"device": SEPARATOR.join(sorted(devices)), "unsteady": SEPARATOR.join(sorted(unsteady))}
    for key in HASHES:
        facts[key] = _as_one([each.get("hashes", {}).get(key, "") for each in checks])
    for key in dict.fromkeys(key for each in checks for key in each.get("settings", {})):
        facts[f"={key}"] = "; ".join(
            dict.fromkeys(each.get("settings", {}).get(key, "none") for each in checks)
        )
    facts["checks"] = str(len(checks) or "")
    return Entry(run, outcome, _figures(checks), {key: value for key, value in facts.items() if value})


def _as_one(hashes: Sequence[str]) -> str:
    """Empty unless every check has one. They are sorted, since threads end in any order."""
    if not (hashes and all(hashes)):
        return ""
    first, *others = distinct = sorted(set(hashes))
    return hashlib.sha256(" ".join(distinct).encode()).hexdigest()[: len(first)] if others else first


def _figures(checks: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    each_of = [
        {**each["metrics"], "sqnr_db": each["sqnr_db"], "score": (each.get("score") or {}).get("device")}
        for each in checks
        if each["outcome"] in ("passed", "mismatched")
    ]
    figures = {}
    for name, combine in FIGURES.items():
        values = [
            value for each in each_of if each.get(name) is not None and (value := float(each[name])) == value
        ]
        if values and (combine is min or len(values) == len(each_of)):  # a sum over some would mislead
            figures[name] = (
                round(combine(values), 6 if name == "score" else 2)
                if combine is min
                else round(combine(values))
            )
    return figures
