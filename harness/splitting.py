"""Splits a model between device and host, and says what all of it needs if it does not fit."""

import re
from collections.abc import Callable
from dataclasses import replace

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.base.program import Segment
from hilt.passes.cutting.split import Split
from hilt.passes.lowering import Lowering
from hilt.targets.errors import Shortage

_SPLIT_COUNT = re.compile(r"\[\d+\](?= \()")
"""What splitting has appended to a layer's name, before its op."""


def split_to_fit(lowering: Lowering, prepare: Callable[[Segment], Segment]) -> Split:
    """It goes on after a segment that is too large, since a later one may need still more."""
    shortages: list[tuple[Shortage, UnsupportedModel]] = []
    split: Split | None = None

    def prepare_or_note(segment: Segment) -> Segment:
        try:
            return prepare(segment)
        except UnsupportedModel as error:
            found = [(each, error) for each in error.refusals if isinstance(each, Shortage)]
            if split or not found:  # a run may split the rest again
                raise
            shortages.extend(found)
            return segment

    split = Split(lowering, prepare_or_note)
    if not shortages:
        return split
    worst, error = max(shortages, key=lambda pair: pair[0].needed_bytes)
    raise UnsupportedModel(
        error.target, [replace(worst, reason=_SPLIT_COUNT.sub("", worst.reason))], error.cure
    )
