"""Replay bundles for the first few wrong results that nothing explains."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.errors import HiltError
from hilt.passes.base.own_files import is_regular

from ..replay.files import bundles_in, path_for
from ..replay.write import write_bundle
from ..text import file_stem
from ..triage.failure import Failure
from .results import Outcome

MOST, MOST_PER_OPERATOR = 20, 2

_FOLDER = "replay"


class Bundles:
    def __init__(self, folder: Path, scrub: Callable[[str], str]) -> None:
        self._folder, self._scrub = folder, scrub
        self._written: Counter[str] = Counter()

    def clear(self) -> None:
        """Those of the run whose report this one replaces."""
        for path, test in bundles_in(self._folder / _FOLDER).items():
            if test and path.stem.partition("+")[0] == _stem(test):
                path.unlink(missing_ok=True)

    def count(self, outcomes: Iterable[Outcome]) -> None:
        """Those of the run that this one goes on with."""
        self._written.update(each.operator for each in outcomes if each.bundle)

    def copy(self, outcome: Outcome, source: Path) -> str | None:
        """From another report's folder, and from nowhere else, whatever that report says."""
        if not outcome.bundle:
            return None
        try:
            if not is_regular(original := source / _FOLDER / Path(outcome.bundle).name):
                return None
            (self._folder / _FOLDER).mkdir(exist_ok=True)
            path = path_for(self._folder / _FOLDER, _stem(outcome.test), outcome.test)
            write_atomically(path, original.read_bytes())
        except (OSError, ValueError, HiltError):  # the result itself matters more
            return None
        return f"{_FOLDER}/{path.name}"

    def write(self, operator: str, test: str, failure: Failure, message: str) -> str | None:
        """Its path within the report's folder, if one was written."""
        if self._written.total() >= MOST or self._written[operator] >= MOST_PER_OPERATOR:
            return None
        notes = tuple(map(self._scrub, failure.diagnosis.notes))
        diagnosis = replace(failure.diagnosis, notes=notes, blame=self._scrub(failure.diagnosis.blame))
        device, log = self._scrub(failure.device), self._scrub(failure.log)
        public = replace(failure, device=device, diagnosis=diagnosis, log=log)
        try:
            path = path_for(self._folder / _FOLDER, _stem(test), test)
            write_bundle(path, public, self._scrub(message), test)
        except (OSError, HiltError):  # the result itself matters more
            return None
        self._written[operator] += 1
        return f"{_FOLDER}/{path.name}"


def _stem(test: str) -> str:
    return f"validate-{file_stem(test)}"
