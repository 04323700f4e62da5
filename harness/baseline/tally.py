"""What a run's figures mean for the baseline: the update, and the lines of the summary."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..text import counted, first_few
from .figures import Figures, Thresholds, has_improved, regressions, settled, worst
from .file import Baseline

_MAX_TESTS_SHOWN = 5
_CONNECT = re.compile(r" \(connect( beside .+)?\)$")


def owner(key: str) -> str:
    """The test of an entry. Its checks through `connect` have a key of their own, so they move no others."""
    return _CONNECT.sub("", key)


@dataclass(frozen=True)
class Reading:
    """The figures of one check. Its fields are plain, so that pytest-xdist can carry them."""

    engine: str
    test: str
    index: int
    """Its place among the test's checks."""

    figures: Figures

    def find_in(self, baseline: Baseline) -> Figures:
        """Empty if there are none."""
        checks = baseline.get(self.engine, {}).get(self.test, [])
        return checks[self.index] if self.index < len(checks) else {}

    def matches(self, baseline: Baseline) -> bool:
        """Whether its entry shares a figure with it, or rightly has none."""
        checks = baseline.get(self.engine, {}).get(self.test, [])
        if self.index >= len(checks):
            return False
        return bool(checks[self.index].keys() & self.figures.keys()) or checks[self.index] == self.figures


def updated(
    baseline: Baseline,
    runs: Sequence[Sequence[Reading]],
    gone: Collection[str],
    thresholds: Thresholds,
    unused: Collection[tuple[str, str]] = (),
) -> Baseline:
    """`runs` has the readings of each test that passed. The tests that are `gone` lose their entries.

    So does each engine and test of `unused`, which passed without a check.
    """
    seen: dict[tuple[str, str], dict[int, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for readings in runs:
        made = Counter(each.test for each in readings)
        for each in readings:
            seen[each.engine, each.test][each.index].append(each.figures)
            counts[each.engine, each.test] = max(counts[each.engine, each.test], made[each.test])
    result = {
        engine: {
            test: checks
            for test, checks in tests.items()
            if test not in gone and (engine, test) not in unused
        }
        for engine, tests in baseline.items()
    }
    for (engine, test), checks in seen.items():
        # A pool of several engines may have run some of the test's checks on another.
        old = [Reading(engine, test, index, {}).find_in(baseline) for index in range(counts[engine, test])]
        result.setdefault(engine, {})[test] = [
            settled(figures, worst(checks[index]), thresholds) if index in checks else figures
            for index, figures in enumerate(old)
        ]
    return result


def describe_update(before: Baseline, after: Baseline) -> str:
    old, new = (
        {(engine, test): checks for engine, tests in each.items() for test, checks in tests.items()}
        for each in (before, after)
    )
    changed = sum(old[key] != new[key] for key in old.keys() & new.keys())
    return (
        f"entries: {len(new.keys() - old.keys())} added, {changed} changed, "
        f"{len(old.keys() - new.keys())} removed, {len(old.keys() & new.keys()) - changed} as they were"
    )


def describe_comparison(
    baseline: Baseline, readings: Sequence[Reading], thresholds: Thresholds
) -> tuple[str, list[str]]:
    """A line on what was compared, and lines on all that was not."""
    compared = worse = better = 0
    unknown: dict[str, list[str]] = defaultdict(list)
    one_sided: Counter[tuple[str, str, str]] = Counter()
    for each in readings:
        old, new = each.find_in(baseline), each.figures
        if not old.keys() & new.keys():
            unknown[each.engine] += [each.test] if new or old else []
            continue
        compared += 1
        worse += bool(regressions(old, new, thresholds))
        better += has_improved(old, new, thresholds)
        for name in old.keys() ^ new.keys():
            one_sided[each.engine, name, "this run" if name in old else "the baseline"] += 1

    gaps = [
        f"no baseline on {engine} for {counted(len(tests), 'check')}: {some_of(tests)}"
        for engine, tests in sorted(unknown.items())
        if tests
    ]
    gaps += [
        f"{name} of {counted(count, 'check')} on {engine} not compared: {side} has none"
        for (engine, name, side), count in sorted(one_sided.items())
    ]
    return f"{compared} of {counted(len(readings), 'check')} compared: {worse} worse, {better} better", gaps


def some_of(tests: Collection[str]) -> str:
    return first_few(sorted(set(tests)), _MAX_TESTS_SHOWN)
