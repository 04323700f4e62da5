"""The history's file: an SQLite database, to which each run adds itself in one transaction."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from hilt.passes.base.errors import ConfigError

from .. import strict_json
from .entries import FIGURES, Entry, run_of

VERSION = 1
SHOWN_RUNS = 90

_APPLICATION = int.from_bytes(b"hilt")
_LOCK_WAIT_S = 120
_COLUMNS = ", ".join(FIGURES)
_SCHEMA = (
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, run TEXT NOT NULL)",
    "CREATE TABLE tests (id INTEGER PRIMARY KEY, test TEXT, target TEXT, UNIQUE (test, target))",
    "CREATE TABLE facts (id INTEGER PRIMARY KEY, facts TEXT NOT NULL UNIQUE)",
    f"CREATE TABLE results (test INTEGER, run INTEGER, outcome TEXT, facts INTEGER, {_COLUMNS},"
    " PRIMARY KEY (test, run)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)

Key = tuple[str, str]
"""A test without its target, and that target."""


class Store:
    """It sees the runs that had ended when it was opened. Any trouble with the file is a ConfigError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(path) and not path.is_file():
                raise OSError("it is no regular file")
            self._database = sqlite3.connect(
                path, _LOCK_WAIT_S, isolation_level=None, check_same_thread=False
            )
        try:
            with self._explained(), self._transaction():
                self._require_own()
                rows = self._database.execute("SELECT id, run FROM runs ORDER BY id").fetchall()
                self.runs = {number: run_of(json.loads(run), f"run {number}") for number, run in rows}
        except BaseException:
            self.close()
            raise
        self.shown = list(self.runs)[-SHOWN_RUNS + 1 :]
        """The numbers of those that a report draws beside its own."""

    def earlier(self, key: Key) -> dict[int, Entry]:
        """By run, from the latest: all that are shown, and further back while the test was red."""
        found: dict[int, Entry] = {}
        query = (
            f"SELECT run, outcome, facts.facts, {_COLUMNS} FROM tests JOIN results ON results.test = tests.id"
            " JOIN facts ON facts.id = results.facts WHERE tests.test = ? AND target = ? AND run <= ?"
            " ORDER BY run DESC"
        )
        with self._explained():
            rows = self._database.execute(query, (*key, max(self.shown, default=0)))
            has_passed = False
            for run, outcome, facts, *values in rows:
                if has_passed and run < self.shown[0]:
                    break
                figures = {
                    name: value for name, value in zip(FIGURES, values, strict=True) if value is not None
                }
                entry = found[run] = Entry(self.runs[run], outcome, figures, _parsed(facts))
                has_passed = has_passed or not entry.is_red
            rows.close()  # or it would keep other runs from writing
        return found

    def add(self, run: Mapping[str, Any], entries: Mapping[Key, Entry]) -> int:
        """Returns the run's number."""
        database = self._database
        with self._explained(), self._transaction():
            number = database.execute(
                "INSERT INTO runs (run) VALUES (?)", (strict_json.dumps(run),)
            ).lastrowid
            for key, entry in entries.items():
                facts = strict_json.dumps(entry.facts, separators=(",", ":"))
                database.execute("INSERT OR IGNORE INTO tests (test, target) VALUES (?, ?)", key)
                database.execute("INSERT OR IGNORE INTO facts (facts) VALUES (?)", (facts,))
                database.execute(
                    "INSERT INTO results VALUES ((SELECT id FROM tests WHERE test = ? AND target = ?), ?, ?,"
                    f" (SELECT id FROM facts WHERE facts = ?){', ?' * len(FIGURES)})",
                    (*key, number, entry.outcome, facts, *map(entry.figures.get, FIGURES)),
                )
        assert number is not None
        return number

    def close(self) -> None:
        self._database.close()

    def _require_own(self) -> None:
        application, version, tables = (
            self._database.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not (application or version or tables):
            for statement in _SCHEMA:
                self._database.execute(statement)
        elif application != _APPLICATION:
            raise ValueError("it is another program's database")
        elif version > VERSION:
            raise ConfigError(
                f"the history {self.path} has version {version}, and this hilt knows {VERSION}; upgrade it"
            )

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, LookupError, TypeError) as error:
            raise ConfigError(
                f"cannot use {self.path} as a history: {error}. Give --hilt-history (hilt_history) a file "
                "of its own that you can write."
            ) from error


@lru_cache(maxsize=256)
def _parsed(facts: str) -> Mapping[str, str]:
    return dict(json.loads(facts))
