"""The findings of a whole run, as lines for a terminal and as Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..text import printable
from .findings import HEADINGS, Finding, Kind

_MOST_LINES, _MOST_ROWS = 20, 100


class News:
    def __init__(self) -> None:
        self._found: defaultdict[Kind, list[tuple[str, str]]] = defaultdict(list)

    def add(self, test: str, findings: Sequence[Finding]) -> None:
        for finding in findings:
            self._found[finding.kind].append((test, finding.text))

    def count(self, kind: Kind) -> int:
        return len(self._found[kind])

    @property
    def headline(self) -> str:
        counts = [f"{self.count(kind):,} {heading}" for kind, heading in HEADINGS.items() if self.count(kind)]
        return ", ".join(counts).replace("figures that moved", "with figures that moved") or "nothing is new"

    def lines(self) -> Iterator[str]:
        for kind, heading in HEADINGS.items():
            found = sorted(self._found[kind])
            yield from [heading] if found else ()
            yield from (f"  {test}: {text}" for test, text in found[:_MOST_LINES])
            if (more := len(found) - _MOST_LINES) > 0:
                yield f"  and {more:,} more"

    def markdown(self) -> Iterator[str]:
        for kind, heading in HEADINGS.items():
            if found := sorted(self._found[kind]):
                yield from ("", f"### {heading.capitalize()}", "", "| Test | What |", "|---|---|")
                yield from (
                    f"| {as_markdown(test)} | {as_markdown(text)} |" for test, text in found[:_MOST_ROWS]
                )
                if (more := len(found) - _MOST_ROWS) > 0:
                    yield from ("", f"And {more:,} more.")


def as_markdown(text: str) -> str:
    """An id or a label may hold markup, a mention or a table's bar. In a code span only the last counts."""
    return (
        "`" + re.sub(r"[`\s]+", " ", printable(text)).strip().replace("\\|", "\\ |").replace("|", "\\|") + "`"
    )
