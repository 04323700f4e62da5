"""Which row of the matrix a test belongs to: its id without the target's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..node_ids import without_target


class Rows:
    """Another parameter may look like a target. Then the reading that most targets share is the right one."""

    def __init__(self, ids: Iterable[str] = (), targets: Sequence[str] = ()) -> None:
        self._targets = targets
        self._columns: defaultdict[str, set[str]] = defaultdict(set)
        for test in ids:
            for row, target in _readings(test, targets):
                self._columns[row].add(target)

    def place(self, test: str, target: str | None = None) -> tuple[str, str]:
        """Its row and its target, which is "" if it has none. Without `target`, the id has to tell."""
        targets = self._targets if target is None else [target] if target else []
        return max(
            _readings(test, targets),
            key=lambda reading: (len(self._columns.get(reading[0], ())), len(reading[1])),
            default=(test, target or ""),
        )


def _readings(test: str, targets: Sequence[str]) -> list[tuple[str, str]]:
    return [(row, target) for target in targets for row in without_target(test, target)]
