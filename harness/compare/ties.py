"""Decisions, such as an argmax or a threshold, that quantization tips because their scores are nearly tied.

The float graph runs again with the program's choice at each such tie. Its outputs are then a right answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.cutting.graph import GraphCutter
from hilt.passes.graph.helpers import axis_of, is_constant, is_float, op_name, operands, produced_by
from hilt.passes.graph.host import HostRunner, in_graph_types
from hilt.passes.graph.primitives import COMPARISONS
from hilt.passes.quantization.model_scales import quantization_of

from .differences import errors, magnitudes, sqnr_db
from .layers import computed_from

_GOOD_SCORES_DB = 20.0
_MOST_SAMPLES = 32
_FEWEST_IN_SLICE = 8


@dataclass(frozen=True)
class _Score:
    """A quantized tensor that a decision reads."""

    in_float: str
    dequantized: str
    step: float


def is_decision(node: ir.Node) -> bool:
    op, inputs = op_name(node), operands(node)
    jumps = op in COMPARISONS or op in ("ArgMax", "Ceil", "Floor", "hilt.FloorDiv", "hilt.RoundedDiv")
    return (jumps or (op == "Cast" and not is_float(node.outputs[0]))) and any(map(is_float, inputs))


class NearTies:
    def __init__(
        self,
        in_float: ir.Model,
        cutter: GraphCutter,
        deployed: Mapping[str, Array],
        samples: Sequence[Sequence[Array]],
    ) -> None:
        """`cutter` has the quantized graph, whose tensors keep the names that they have in `in_float`."""
        self._model, inputs = in_float, list(cutter.inputs.values())
        known = ir.convenience.create_value_mapping(in_float.graph)
        self._nodes = {
            name: node
            for node in cutter.model.graph
            if is_decision(node) and (name := node.outputs[0].name or "") in known
        }
        self._scores = {name: _scores_of(node) for name, node in self._nodes.items()}
        scores = [score for each in self._scores.values() for score in each]
        self._names = list(dict.fromkeys(score.in_float for score in scores))
        wanted = [*self._nodes, *(score.dequantized for score in scores)]
        self._deployed = computed_from(cutter.model, inputs, deployed, wanted) | dict(deployed)

        self._sizes = dict.fromkeys(self._names, np.zeros(()))
        runner = HostRunner(in_float, [known[name] for name in self._names])
        for sample in (inputs, *samples[:_MOST_SAMPLES]) if self._names else ():
            for name, array in zip(self._names, runner.run(in_graph_types(in_float, sample)), strict=True):
                self._sizes[name] = np.maximum(self._sizes[name], _local_size(np.asarray(array)))

    def outputs(self, inputs: Sequence[Array]) -> tuple[list[Array], int]:
        """The float graph's outputs with the program's choices at near ties, and how many those are."""
        chosen = {name: self._deployed[name] for name in self._nodes}
        own = computed_from(self._model, inputs, chosen, [*chosen, *self._names])
        tipped = {name: self._tipped(name, own) for name in chosen}
        fed = {name: np.where(tipped[name], chosen[name], own[name]) for name in chosen}
        names = [value.name or "" for value in self._model.graph.outputs]
        outputs = computed_from(self._model, inputs, fed, names)
        return [outputs[name] for name in names], sum(map(np.count_nonzero, tipped.values()))

    def _tipped(self, name: str, own: Mapping[str, Array]) -> Array:
        node, chosen = self._nodes[name], self._deployed[name]
        flips = near = np.asarray(chosen != own[name])
        for score in self._scores[name]:
            right, actual = own[score.in_float], self._deployed[score.dequantized]
            error, size = errors(actual, right), self._sizes[score.in_float]
            limit = 2 * np.maximum(score.step, size / 32)  # at 16 bits too, what 8 bits would allow
            if sqnr_db(actual, right) >= _GOOD_SCORES_DB:
                limit = limit + 8 * np.median(error)  # five standard deviations, whatever clipping adds
            elif flips.sum() > max(1, flips.size / 20):
                return np.zeros_like(flips)
            is_close = np.asarray(error <= np.minimum(limit, size / 2))
            if op_name(node) == "ArgMax":
                axis = axis_of(node)
                shape = (*is_close.shape[:axis], 1, *is_close.shape[axis + 1 :])
                rivals = [np.take_along_axis(is_close, at.reshape(shape), axis) for at in (chosen, own[name])]
                is_close = np.logical_and(*rivals).reshape(flips.shape)
            near = near & is_close
        return np.asarray(near)


def _scores_of(decision: ir.Node) -> list[_Score]:
    """A decision inside a table reads the table's argument."""
    scores, pending, seen = [], operands(decision), set()
    while pending:
        if (value := pending.pop()) in seen or not (node := value.producer()):
            continue
        seen.add(value)
        if op_name(node) != "DequantizeLinear":
            pending += [x for x in operands(node) if not is_constant(x)]
        elif quantizer := produced_by(operands(node)[0], "QuantizeLinear"):
            step = quantization_of(quantizer).scale
            scores.append(_Score(operands(quantizer)[0].name or "", value.name or "", step))
    return scores


def _local_size(scores: Array) -> Array:
    """For each value, the root mean square of the smallest slice that it is in, such as its channel."""
    squares = np.square(magnitudes(scores))
    least = np.full(scores.shape, squares.mean())
    for axis, length in enumerate(scores.shape):
        if scores.size >= _FEWEST_IN_SLICE * length:
            others = tuple(each for each in range(scores.ndim) if each != axis)
            least = np.minimum(least, squares.mean(axis=others, keepdims=True))
    return np.asarray(np.sqrt(least))
