"""Holds each result of a run against the history, and adds the run to it at the end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hilt.passes.base.errors import ConfigError

from ..text import encodable
from .entries import Entry, Run, entry_of, run_of
from .findings import findings_for
from .news import News
from .store import Key, Store

_DRAWN = ("sqnr_db", "cycles", "estimated_cycles", "sram_bytes")


class Ledger:
    def __init__(self, path: Path, run: Mapping[str, Any]) -> None:
        """`run` is the report's, and may still change."""
        self._store, self._run = Store(path), run
        self._this: Run = run_of(run, "this run")
        self._entries: dict[Key, Entry] = {}
        self._news, self._number = News(), 0
        self.problem = ""

    @property
    def run_names(self) -> list[str]:
        """Of those that a result's series count, from the oldest to this one."""
        return [*(self._store.runs[number].name for number in self._store.shown), self._this.name]

    def judge(self, result: Mapping[str, Any]) -> dict[str, Any] | None:
        """The `history` of a result that will not change. Never raises."""
        if (now := entry_of(result, self._this)) is None:
            return None
        key = encodable(result["test"]), encodable(result["target"])
        if now.is_red or key not in self._entries:  # one that runs twice counts by its worse result
            self._entries[key] = now
        try:
            earlier = self._store.earlier(key)
        except ConfigError as error:
            self.problem = str(error)
            return None
        findings = findings_for(now, list(earlier.values())) if self._store.runs else []
        self._news.add(result["id"], findings)
        shown = [*map(earlier.get, self._store.shown), now]
        series = {name: _steps([each and each.figures.get(name) for each in shown]) for name in _DRAWN}
        return {
            "findings": list(map(asdict, findings)),
            "red": [index for index, each in enumerate(shown) if each and each.is_red],
            "series": {name: steps for name, steps in series.items() if steps},
        }

    def finish(self) -> None:
        """A run without a result, such as one that could not start, is not added."""
        try:
            if self._entries:
                self._number = self._store.add(self._run, self._entries)
        except ConfigError as error:
            self.problem = str(error)
        finally:
            self.close()

    def close(self) -> None:
        self._store.close()

    def lines(self) -> Iterator[str]:
        added = f"this is run {self._number}" if self._number else "this run was not added"
        news = self._news.headline if self._store.runs else "there is no earlier one"
        yield f"{self._store.path}: {added}; {news}"
        yield from self._news.lines()


def _steps(values: Sequence[object]) -> list[object]:
    """Place, value, place, value and so on, for only the places at which the value changes."""
    pairs = zip([None, *values], values, strict=False)
    return [each for place, (before, value) in enumerate(pairs) if value != before for each in (place, value)]
