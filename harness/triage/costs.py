"""What each kind of quantization error, and each layer's, costs at the outputs that failed."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from hilt.passes.analysis.simulation import Activation, Errors, Simulation, Weights
from hilt.passes.base.program import Array
from hilt.passes.base.storage import INT8, INT16
from hilt.passes.graph.helpers import operands, produced_by

from ..compare.accuracy import DEFAULT_MIN_SQNR_DB
from ..compare.differences import errors, magnitudes
from ..compare.layers import computed_from, deployed_values, unrounded_steps
from ..compare.parts import is_within_range, part_indices
from ..compare.run import real_values
from .diagnosis import Layer
from .inquiry import Inquiry

_Cause = TypeVar("_Cause", Activation, Weights)

_SHOWN = 3
_NEGLIGIBLE = 0.003
"""As a share of the noise of its kind."""

_NO_NOISE = 1e-12
_TIME_FOR_A_RANKING = 0.15


def decibels(noise: float) -> float:
    return -10 * math.log10(max(noise, _NO_NOISE))


class Costs:
    """Noise is a power, as a share of the signal's, so that independent causes add up."""

    def __init__(self, inquiry: Inquiry, outputs: Sequence[int]) -> None:
        self._inquiry, self._inputs = inquiry, inquiry.lowering.inputs
        widest = INT8 if inquiry.lowering.options["activations"] == "int8" else INT16
        self.simulation = Simulation(inquiry.float_snapshots[-1].model, inquiry.snapshots[-1].model, widest)
        self._truth = self.truth(self._inputs)
        self._parts = {index: self._failing_parts(index) for index in outputs}

    def truth(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, Errors())

    def noise(self, causes: Errors, samples: Sequence[tuple[Sequence[Array], Sequence[Array]]] = ()) -> float:
        """Of the worst part that failed: on the checked inputs, or over these inputs with their `truth`."""
        sums = dict.fromkeys(self._parts, np.zeros(()))
        for inputs, truth in samples or [(self._inputs, self._truth)]:
            outputs = self._run(inputs, causes)
            for index, (parts, _) in self._parts.items():
                sums[index] = sums[index] + _powers(outputs[index], truth[index], parts)
        return max(
            float((sums[index][1] / np.maximum(sums[index][0], 1e-30))[failing].max(initial=0))
            for index, (_, failing) in self._parts.items()
        )

    @cached_property
    def by_kind(self) -> dict[str, float]:
        everything = self.simulation.activations
        return {
            "weights": self.noise(Errors(weights=self.simulation.weights)),
            "activations": self.noise(Errors(rounded=everything)),
            "clipping": self.noise(Errors(clipped=everything)),
            "emission": self.noise(Errors(steps=self._steps_off())),
        }

    @cached_property
    def of_activations(self) -> dict[Activation, float]:
        return self._shared_out(self.simulation.activations, lambda some: Errors(some, clipped=some))

    @cached_property
    def of_weights(self) -> dict[Weights, float]:
        return self._shared_out(self.simulation.weights, lambda some: Errors(weights=some))

    def report(self) -> None:
        inquiry = self._inquiry
        shown = (
            f"{kind} {decibels(noise):.1f} dB" if noise > 100 * _NO_NOISE else f"{kind} exact"
            for kind, noise in self.by_kind.items()
        )
        inquiry.note(f"each cause alone leaves: {', '.join(shown)}")
        kinds, causes = self.by_kind, defaultdict[tuple[tuple[str, str], str], float](float)
        if kinds["activations"] + kinds["clipping"] > (notable := sum(kinds.values()) / 20):
            for tensor, noise in self.of_activations.items():
                causes[tensor.source, "activations"] += noise
        if kinds["weights"] > notable:
            for weights, noise in self.of_weights.items():
                causes[weights.source, "weights"] += noise
        least = max(max(causes.values(), default=0) / 100, _NO_NOISE)
        if costly := [
            key for key in heapq.nlargest(_SHOWN, causes, causes.__getitem__) if causes[key] > least
        ]:
            inquiry.found(layer=self._layer(costly[0][0]))
            inquiry.note("layers that cost most, with the SQNR that each alone leaves at the output:")
            for source, kind in costly:
                inquiry.note(
                    f"  {self._layer(source)}: {decibels(causes[source, kind]):.1f} dB, by its {kind}"
                )

    def _shared_out(
        self, causes: Sequence[_Cause], only: Callable[[Sequence[_Cause]], Errors]
    ) -> dict[_Cause, float]:
        """Halves the costliest group again and again, so that the worst are known when time is short."""
        deadline, tiebreak = self._inquiry.time_used + _TIME_FOR_A_RANKING, itertools.count()
        groups = [(-(total := self.noise(only(causes))), next(tiebreak), causes)] if causes else []
        found: dict[_Cause, float] = {}
        while groups:
            less, _, group = heapq.heappop(groups)
            is_late = self._inquiry.time_used > deadline and len(found) >= _SHOWN
            if len(group) == 1 or -less <= _NEGLIGIBLE * total or is_late:
                found |= dict.fromkeys(group, -less / len(group))
                continue
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                heapq.heappush(groups, (-self.noise(only(half)), next(tiebreak), half))
        return found

    def _steps_off(self) -> dict[str, Array]:
        """By how much more than rounding each layer of the program is off, on the same inputs."""
        cutter = self._inquiry.graph_cutter
        deployed = deployed_values(cutter, self._inquiry.on_reference)
        quantizers = {
            name: node
            for name, value in cutter.stored.items()
            if (node := produced_by(value, "QuantizeLinear"))
        }
        results = [operands(node)[0].name or "" for node in quantizers.values()]
        exact = computed_from(cutter.model, self._inputs, deployed, results) if results else {}
        steps = {}
        for (name, node), result in zip(quantizers.items(), results, strict=True):
            off = deployed[name] - unrounded_steps(node, exact[result], deployed[name])
            steps[name] = off - np.clip(off, -0.5, 0.5)
        return steps

    def _failing_parts(self, index: int) -> tuple[Array, Array]:
        """Each value's part, and for each part whether it counts."""
        run, truth = self._inquiry.run, self._truth[index]
        sizes, actual = run.sizes_of(index), real_values(run.ports[index], run.deployed[index])
        parts = part_indices(sizes.parts, truth)
        excused = is_within_range(actual, truth, parts, sizes.calibrated_range)
        signal, noise = _powers(np.where(excused, truth, actual), truth, parts)
        failing = noise > signal * 10 ** (-DEFAULT_MIN_SQNR_DB / 10)
        return (parts, failing) if failing.any() else (np.zeros_like(parts), np.ones(1, bool))

    def _layer(self, source: tuple[str, str]) -> Layer:
        """With the nodes that are fused to it."""
        units = self._inquiry.graph_cutter.units
        return self._inquiry.layer(*next((u.sources for u in units if source in u.sources), (source,)))

    def _run(self, inputs: Sequence[Array], causes: Errors) -> list[Array]:
        self._inquiry.require_time()
        outputs = self.simulation.run(inputs, causes)
        return [real_values(port, outputs[port.position]) for port in self._inquiry.run.ports]


def _powers(actual: Array, truth: Array, parts: Array) -> Array:
    """Each part's signal, and its noise."""
    sides = magnitudes(truth), errors(actual, truth)
    return np.stack([np.bincount(parts.ravel(), np.square(each).ravel(), minlength=1) for each in sides])
