"""Holds each of torch.onnx's translations to what PyTorch computes for the same call.

Some ignore an argument, or get one wrong. The operands and results come from one run on the model's inputs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node

from hilt.passes.base.program import Array
from hilt.passes.graph.host import HostRunner, to_proto

from ..files import first_line
from .exported import arguments_of, op_name, quietly, results_of
from .tensors import to_numpy, to_torch
from .unmapped import Group

Seen = dict[Node, tuple[dict[Node, Array | None], list[Array | None]]]
"""By call, its operands and its results. None stands for what is no array."""

# This finds another function, not another rounding, which `check` weighs. So the limits are wide.
_TOLERANCE, _TOLERANCE_OF_HALVES = 1e-3, 5e-2
# Rounding can tip a few values over a jump of the function.
_SHARE_AT_JUMPS = 1e-3
_ANY_ORDER_OF_TIES = {"aten.argsort", "aten.sort", "aten.topk"}


def observe(program: ExportedProgram, inputs: Sequence[Array], groups: Sequence[Group]) -> Seen:
    """A branch that is not taken is left out, as are the calls after one that PyTorch rejects."""
    seen: Seen = {}
    wanted = {call.node for group in groups for call, _ in (*group.inputs, *group.outputs)}
    with torch.no_grad(), torch.random.fork_rng(devices=[]), quietly(), suppress(Exception):
        _Observer(program.graph_module, wanted, seen).run(*arguments_of(program, map(to_torch, inputs)))
    return seen


class _Observer(Interpreter):
    def __init__(self, module: GraphModule, wanted: set[Node], seen: Seen) -> None:
        super().__init__(module)
        self._wanted, self._seen = wanted, seen

    def run_node(self, n: Node) -> Any:
        if n not in self._wanted or n in self._seen:
            result = super().run_node(n)
            is_body = isinstance(result, GraphModule) and self._wanted.isdisjoint(n.users)
            return _Observer(result, self._wanted, self._seen).run if is_body else result
        operands = {operand: _array(self.env[operand]) for operand in n.all_input_nodes}
        result = super().run_node(n)
        self._seen[n] = operands, list(map(_array, results_of(result)))
        return result


def _array(value: Any) -> Array | None:
    is_array = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_quantized
    return to_numpy(value).copy() if is_array else None


def disagreement(group: Group, translation: ir.Model, seen: Seen) -> str | None:
    """Why the translation cannot be used, if it cannot."""
    if any(call.node not in seen for call, _ in (*group.inputs, *group.outputs)):
        return None
    inputs = [np.asarray(seen[call.node][0][call.operands[index]]) for call, index in group.inputs]
    rounds = any(array.dtype.kind not in "biu" for array in inputs)
    errors, differences = [], []
    for run in _runtimes(translation):
        try:
            results = run(inputs)
        except Exception as error:  # Neither runtime has a common base for its errors.
            errors.append(f"torch.onnx translates it to a graph that does not run: {first_line(error)}")
            continue
        found = [
            _difference(np.asarray(result), np.asarray(seen[call.node][1][index]), rounds, call.node)
            for result, (call, index) in zip(results, group.outputs, strict=True)
        ]
        if not any(found):
            return None
        differences += [f"torch.onnx translates this form of it wrongly: it gives {x}" for x in found if x]
    return [*differences, *errors][0]


def _runtimes(model: ir.Model) -> Iterator[Callable[[list[Array]], Sequence[Any]]]:
    """ONNX Runtime lacks some types and has faults of its own, so ONNX's evaluator gets a say."""
    yield lambda inputs: HostRunner(model).run(inputs)

    from onnx.reference import ReferenceEvaluator  # slow to import

    def evaluate(inputs: list[Array]) -> Sequence[Any]:
        feeds = {value.name or "": array for value, array in zip(model.graph.inputs, inputs, strict=True)}
        with np.errstate(all="ignore"), quietly():
            return list(ReferenceEvaluator(to_proto(model)).run(None, feeds))

    yield evaluate


def _difference(got: Array, wanted: Array, rounds: bool, node: Node) -> str | None:
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{list(got.shape)} where PyTorch gives {wanted.dtype}{list(wanted.shape)}"
    if wanted.dtype == np.int64 and op_name(node) in _ANY_ORDER_OF_TIES:
        return None
    if wanted.dtype.kind in "biu":
        differs = got != wanted
    else:
        tolerance = _TOLERANCE if wanted.itemsize > 2 else _TOLERANCE_OF_HALVES
        real = wanted.astype(np.float64)
        floor = tolerance * np.abs(real[np.isfinite(real)]).max(initial=0) + 1e-6
        differs = ~np.isclose(got.astype(np.float64), real, tolerance, floor, equal_nan=True)
    if np.count_nonzero(differs) <= _SHARE_AT_JUMPS * differs.size * rounds:
        return None
    first = np.flatnonzero(differs)[0]
    return f"{got.flat[first]!s} where PyTorch gives {wanted.flat[first]!s}"
