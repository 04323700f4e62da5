"""What is new about a result, given the earlier ones of its test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from ..baseline.figures import Thresholds, loss
from .causes import changes_between, describe_changes, is_comparable
from .entries import FIGURES, GREEN, SEPARATOR, Entry

Kind = Literal["new", "red", "flaky", "fixed", "moved"]

HEADINGS: dict[Kind, str] = {
    "new": "newly failing",
    "red": "still failing",
    "flaky": "flaky",
    "fixed": "fixed",
    "moved": "figures that moved",
}

_RECENT = 10
_OUTCOMES = {"lab": "a fault of the lab", "mismatch": "a mismatch", "regression": "a regression"}
_OF_A_DEVICE = ("mismatch", "lab", "crashed")


@dataclass(frozen=True)
class Finding:
    kind: Kind
    text: str


def findings_for(now: Entry, earlier: Sequence[Entry]) -> list[Finding]:
    """`earlier` starts with the latest, and reaches back at least to the last that was not red."""
    found = (
        _of_failure(now, earlier) if now.is_red else _of_pass(now, earlier) if now.outcome in GREEN else []
    )
    has_turned = not earlier or earlier[0].is_red != now.is_red
    return [*found, *(Finding("flaky", text) for text in _flaky([now, *earlier][:_RECENT], has_turned))]


def _of_failure(now: Entry, earlier: Sequence[Entry]) -> list[Finding]:
    what = _OUTCOMES.get(now.outcome, f"the outcome {now.outcome}")
    if not earlier:
        return [Finding("new", f"{what}, in a test that has not run before")]
    # A night on which the lab was down says nothing of a test's own failure.
    said = earlier if now.outcome == "lab" else [each for each in earlier if each.outcome != "lab"]
    first = [now, *(streak := list(takewhile(lambda each: each.is_red, said)))][-1]
    if not (before := said[len(streak) :]):
        kind: Kind = "red" if streak else "new"
        return [
            Finding(
                kind,
                f"{what}; red since {first.run.name} or earlier"
                if streak
                else f"{what}; it has not passed before",
            )
        ]
    changes = describe_changes(before[0], first)
    if streak:
        return [Finding("red", f"{what}; red since {first.run.name}, when this {changes}")]
    return [Finding("new", f"{what}; it did not fail in {before[0].run.name}; {changes}")]


def _of_pass(now: Entry, earlier: Sequence[Entry]) -> list[Finding]:
    found = []
    said = [each for each in earlier if each.outcome != "lab"]
    if said and said[0].outcome not in GREEN and not _went_away(said[0], now):
        found.append(Finding("fixed", f"it failed in {said[0].run.name}; {describe_changes(said[0], now)}"))
    elif earlier and earlier[0].outcome == "lab":
        found.append(
            Finding(
                "fixed",
                f"the lab's fault of {earlier[0].run.name} is gone; {describe_changes(earlier[0], now)}",
            )
        )
    last = next((each for each in earlier if each.outcome in GREEN and each.figures), None)
    if last and (moves := list(_moves(last, now))):
        found.append(
            Finding("moved", f"{', '.join(moves)} since {last.run.name}; {describe_changes(last, now)}")
        )
    return found


def _went_away(failure: Entry, success: Entry) -> bool:
    """Whether the same device got the same work wrong, and then right."""
    is_the_same = is_comparable(failure, success) and not changes_between(failure, success)
    return failure.outcome == "mismatch" and success.outcome in GREEN and is_the_same


def _flaky(recent: Sequence[Entry], has_turned: bool) -> Iterator[str]:
    """It is told only in a run that shows it, and for a device that has done better on the same work."""
    now = recent[0]
    suspects = dict.fromkeys(_names(now, "unsteady")) if now.outcome != "lab" else {}
    if has_turned and any(
        _went_away(x, later) for n, x in enumerate(recent) for later in recent[:n] if _same_device(x, now)
    ):
        suspects |= dict.fromkeys(_names(now, "device"))
    for device in suspects:
        on_it = [each for each in recent if device in (*_names(each, "device"), *_names(each, "unsteady"))]
        bad = [
            each
            for each in on_it
            if device in _names(each, "unsteady")
            or each.outcome == "lab"
            or (each.outcome in _OF_A_DEVICE and any(_went_away(each, other) for other in on_it))
        ]
        changes = f"; {describe_changes(recent[1], now)}" if recent[1:] else ""
        share = f"{len(bad)} of its last {len(on_it)} runs there"
        yield f"on {device}, it failed or needed another try in {share}{changes}"


def _same_device(one: Entry, other: Entry) -> bool:
    return one.facts.get("device") == other.facts.get("device")


def _names(entry: Entry, key: str) -> list[str]:
    return list(filter(None, entry.facts.get(key, "").split(SEPARATOR)))


def _moves(old: Entry, new: Entry) -> Iterator[str]:
    """By more than a baseline allows by default, for better or worse."""
    for name in FIGURES:
        if name in old.figures and name in new.figures:
            before, after = old.figures[name], new.figures[name]
            if abs(lost := loss(name, before, after)) > Thresholds().of(name):
                form = ",.1f" if name == "sqnr_db" else ".4g" if name == "score" else ",.0f"
                yield f"{name} {before:{form}} to {after:{form}} ({'worse' if lost > 0 else 'better'})"
