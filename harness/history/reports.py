"""`hilt compare`: the news of one report over another."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hilt.passes.base.errors import InputError

from ..report.files import FORMAT, JSON_NAME, VERSION
from ..stored_json import read_document
from ..text import counted, first_few
from .entries import Entry, Run, entry_of, run_of
from .findings import findings_for
from .news import News, as_markdown
from .store import Key

_MOST_NAMED = 8


@dataclass(frozen=True)
class Report:
    run: Run
    is_finished: bool
    results: dict[Key, tuple[str, Entry | None]]
    """Each with its id."""


def read_report(place: Path, name: str) -> Report:
    document = read_document(place, JSON_NAME, FORMAT, VERSION)
    try:
        run, results = run_of(document["run"], name), dict[Key, tuple[str, Entry | None]]()
        for result in document["results"]:
            key, entry = (str(result["test"]), str(result["target"])), entry_of(result, run)
            if key not in results or (entry and entry.is_red):
                results[key] = str(result["id"]), entry
        return Report(run, bool(document["run"]["finished"]), results)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"the report in {place} is damaged ({error!r}); copy it again") from None


class Difference:
    def __init__(self, old: Report, new: Report) -> None:
        self._old, self._new, self.news = old, new, News()
        for key, (test, now) in new.results.items():
            _, before = old.results.get(key, ("", None))
            self.news.add(test, findings_for(now, [before] if before else []) if now else [])

    def lines(self) -> Iterator[str]:
        yield from (self._title, self.news.headline, *self._notes(), *self.news.lines())

    def markdown(self) -> Iterator[str]:
        yield from (f"## hilt: {self.news.headline}", "", as_markdown(self._title))
        yield from (line for note in self._notes() for line in ("", as_markdown(note)))
        yield from self.news.markdown()

    @property
    def _title(self) -> str:
        old, new = (
            f"{x.run.name}{f' at {x.run.commit}' if x.run.commit else ''}" for x in (self._old, self._new)
        )
        return f"{new}, against {old}"

    def _notes(self) -> Iterator[str]:
        if not self._new.is_finished:
            yield "THE NEW RUN IS UNFINISHED, so some of its tests have no verdict"
        now = self._new.results
        lost = [
            test
            for key, (test, entry) in self._old.results.items()
            if entry and not now.get(key, ("", None))[1]
        ]
        if lost:
            named = first_few(sorted(lost), _MOST_NAMED)
            yield f"{counted(len(lost), 'test')} had a verdict and now none: {named}"
