"""Finds, in the simulation, few and cheap layers whose 16 bits give an SQNR."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence

from hilt.passes.analysis.simulation import Activation, Errors
from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT8

from .costs import Costs, decibels

_MOST_TO_PRUNE = 8
_CLOSE_DB = 1.0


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

    def as_patterns(self, names: Sequence[str], others: Collection[str]) -> list[str]:
        """Shorter, where a pattern widens no further tensor. `others` are all the model's names."""
        wide, patterns = self._widened(names), dict[str, None]()
        for name in sorted(names, key=list(others).index):
            prefixes = ["", *(name[: found.end()] for found in re.finditer(r"(?<=.)[./]", name))]
            fitting = (
                f"{prefix}*"
                for prefix in prefixes
                if sum(each.startswith(prefix) for each in names) > 1
                and self._widened([each for each in others if each.startswith(prefix)]) <= wide
            )
            patterns[next(fitting, name)] = None
        return list(patterns)

    def _ranked(self) -> list[str]:
        """A layer for each tensor, those first that take most noise away for their work."""
        noise, names, wide = self._costs.of_activations, [], set[Activation]()
        for tensor in sorted(self.narrow, key=lambda each: -noise[each] / max(each.work, 1)):
            if tensor not in wide and tensor.layers:
                name = min(
                    sorted(tensor.layers),
                    key=lambda name: (self._work_of(name, wide), name != tensor.source[0]),
                )
                names.append(name)
                wide |= self._widened([name])
        return names

    def _work_of(self, name: str, wide: Collection[Activation] = ()) -> float:
        return sum(each.work for each in self.narrow if name in each.layers and each not in wide)

    def _widened(self, names: Collection[str]) -> set[Activation]:
        wanted = set(names)
        return {each for each in self.narrow if each.layers & wanted}

    def _sqnr_db(self, names: Collection[str], *, on_samples: bool = False) -> float:
        wide = self._widened(names)
        # Other constants than a layer's weights are as wide as the tensors that they meet.
        beside = {name for each in wide for name in each.layers}
        weights = [
            each for each in self._costs.simulation.weights if each.is_layer or each.source[0] not in beside
        ]
        errors = Errors(self._tensors, self._tensors, wide, weights)
        return decibels(self._costs.noise(errors, self._samples if on_samples else ()))
