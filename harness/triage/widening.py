"""Finds, in the simulation, few and cheap layers whose 16 bits give an SQNR."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cache

from hilt.passes.analysis.simulation import Activation, Errors
from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT8

from .costs import Costs, decibels

_MOST_TO_PRUNE = 8
_CLOSE_DB = 1.0
_MOST_PATTERNS = 10
_SLACKS = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)


class Widening:
    def __init__(self, costs: Costs, samples: Sequence[Sequence[Array]], required_db: float) -> None:
        """A cure has to reach `required_db` over the `samples` too, or it would suit one input alone."""
        self._costs, self._tensors = costs, costs.simulation.activations
        self._samples = [(sample, costs.truth(sample)) for sample in samples]
        self.narrow = [each for each in self._tensors if each.grid.dtype == INT8]
        self._all = sorted({name for each in self.narrow for name in each.layers})
        self.now_db, self.best_db = self._sqnr_db(()), self._sqnr_db(self._all)
        self._on_samples_db = min(required_db, self._sqnr_db(self._all, on_samples=True) - _CLOSE_DB)

    def cheapest(self, goal_db: float) -> list[str]:
        """For that SQNR, or for nearly the best that 16 bits give."""
        goal_db = min(goal_db, self.best_db - _CLOSE_DB)

        def is_enough(names: Sequence[str]) -> bool:
            return self._sqnr_db(names) >= goal_db and (
                not self._samples or self._sqnr_db(names, on_samples=True) >= self._on_samples_db
            )

        ranked = self._ranked()
        names = ranked[: 1 + bisect_left(range(1, len(ranked)), True, key=lambda n: is_enough(ranked[:n]))]
        for name in sorted(names, key=self._work_of, reverse=True) if len(names) <= _MOST_TO_PRUNE else ():
            if (fewer := [each for each in names if each != name]) and is_enough(fewer):
                names = fewer
        return names

    def as_patterns(self, names: Sequence[str], known: Sequence[str]) -> list[str]:
        """Few enough to read, even if they then widen a little more. `known` has all names, in order."""
        wide, ordered = self._widened(names), sorted(names, key=known.index)

        @cache
        def needless_share(prefix: str) -> float:
            if sum(name.startswith(prefix) for name in names) < 2:
                return math.inf
            matched = self._widened([name for name in known if name.startswith(prefix)])
            return sum(each.work for each in matched - wide) / max(sum(each.work for each in matched), 1)

        def shortened(name: str, slack: float) -> str:
            prefixes = ["", *(name[: found.end()] for found in re.finditer(r"(?<=.)[./]", name))]
            return next((f"{prefix}*" for prefix in prefixes if needless_share(prefix) <= slack), name)

        choices = (dict.fromkeys(shortened(name, slack) for name in ordered) for slack in _SLACKS)
        return list(next(patterns for patterns in choices if len(patterns) <= _MOST_PATTERNS))

    def _ranked(self) -> list[str]:
        """A layer for each tensor and constant, those first that take most noise away for their work."""
        costs, names, wide = self._costs, dict[str, None](), set[Activation]()
        worth: dict[Activation | str, float] = {
            each: costs.of_activations[each] / max(each.work, 1) for each in self.narrow if each.layers
        }
        for each in (each for each in costs.simulation.weights if not each.is_layer):
            worth[each.source[0]] = costs.of_weights[each] / max(self._work_of(each.source[0]), 1)
        for cause in sorted(worth, key=worth.__getitem__, reverse=True):
            if cause not in wide:
                name = cause if isinstance(cause, str) else self._cheapest_layer(cause, wide)
                names[name] = None
                wide |= self._widened([name])
        return list(names)

    def _cheapest_layer(self, tensor: Activation, wide: Collection[Activation]) -> str:
        return min(
            sorted(tensor.layers), key=lambda name: (self._work_of(name, wide), name != tensor.source[0])
        )

    def _work_of(self, name: str, wide: Collection[Activation] = ()) -> float:
        return sum(each.work for each in self.narrow if name in each.layers and each not in wide)

    def _widened(self, names: Collection[str]) -> set[Activation]:
        wanted = set(names)
        return {each for each in self.narrow if each.layers & wanted}

    def _sqnr_db(self, names: Collection[str], *, on_samples: bool = False) -> float:
        wide = self._widened(names)
        # Constants other than weights are as wide as their layer, or as the tensors that they meet.
        beside = {*names, *(name for each in wide for name in each.readers)}
        weights = [
            each for each in self._costs.simulation.weights if each.is_layer or each.source[0] not in beside
        ]
        errors = Errors(self._tensors, self._tensors, wide, weights)
        return decibels(self._costs.noise(errors, self._samples if on_samples else ()))
