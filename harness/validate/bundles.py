"""Replay bundles for the first few wrong results that nothing explains."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hilt.passes.errors import HiltError
from hilt.targets.registry import TargetSpec

from ..failure import Failure
from ..replay.write import write_bundle
from ..text import file_stem

MOST, MOST_PER_OPERATOR = 20, 2

_FOLDER, _PREFIX = "replay", "validate-"


class Bundles:
    def __init__(self, folder: Path, spec: TargetSpec, scrub: Callable[[str], str]) -> None:
        self._folder, self._spec, self._scrub = folder, spec, scrub
        self._written: Counter[str] = Counter()

    def clear(self) -> None:
        """Those of the run whose report this one replaces."""
        for path in (self._folder / _FOLDER).glob(f"{_PREFIX}*.zip"):
            path.unlink(missing_ok=True)

    def write(self, operator: str, test: str, failure: Failure, message: str) -> str | None:
        """Its path within the report's folder, if one was written."""
        if self._written.total() >= MOST or self._written[operator] >= MOST_PER_OPERATOR:
            return None
        name = f"{_FOLDER}/{_PREFIX}{file_stem(test)}.zip"
        notes = tuple(map(self._scrub, failure.diagnosis.notes))
        diagnosis = replace(failure.diagnosis, notes=notes, blame=self._scrub(failure.diagnosis.blame))
        public = replace(failure, diagnosis=diagnosis, log=self._scrub(failure.log))
        try:
            write_bundle(self._folder / name, public, self._scrub(message), self._spec, test)
        except (OSError, HiltError):  # the result itself matters more
            return None
        self._written[operator] += 1
        return name
