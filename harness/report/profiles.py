"""The cycles and SRAM by layer of the programs that one test has run."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict
from typing import Any

from ..records import CheckRecord
from .plain import encode, excerpt

MAX_PROGRAMS = 20


class Profiles:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._untaken: list[str] = []

    def add(self, record: CheckRecord, program: Hashable, layers: Callable[[], Sequence[Any]]) -> None:
        """Never raises, since a report must not change a test's outcome."""
        if "estimated_cycles" not in record.metrics:  # then the compiler has no figures to share out
            return
        key = hash((record.engine, program))  # the program itself would keep its weights
        if key in self._seen or len(self._seen) == MAX_PROGRAMS:
            return
        self._seen.add(key)
        profile: dict[str, object] = {
            "model": record.model,
            "engine": record.engine,
            "layers": [],
            "error": "",
        }
        try:
            profile["layers"] = list(map(asdict, layers()))
        except Exception as error:
            profile["error"] = excerpt(f"{type(error).__name__}: {error}")
        self._untaken.append(encode(profile).decode())

    def take(self) -> list[str]:
        """The new ones as JSON, for the way from a pytest-xdist worker."""
        taken, self._untaken = self._untaken, []
        return taken
