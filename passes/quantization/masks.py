"""Give enormous constants and inputs, such as attention masks, a finite stand-in.

No range can hold both -1e38 and the numbers that matter. Where such a value only serves to lose a softmax,
a minimum or a maximum, or to be clamped, a far smaller one does the same: the smallest that leaves the
outputs on the calibration samples unchanged takes its place. Anywhere else the op has to stay in float.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..base.capabilities import Capabilities
from ..base.errors import UnsupportedModel
from ..base.program import Array
from ..graph.builder import Builder, mark_wide
from ..graph.helpers import constant_of, is_float, op_name, operands
from ..graph.host import HostRunner, in_graph_types
from ..graph.primitives import COMPARISONS, MOVEMENT
from ..graph.provenance import refusal
from .predicates import LARGEST_QUANTIZED, SMALLEST_MASK, is_enormous
from .tables import tabulated_nodes

Samples = Sequence[Sequence[Array]]

_CARRIERS = MOVEMENT | {"Add", "Div", "Mul", "Sub", "Where", "hilt.NearestResize"}
_SINKS = COMPARISONS | {"ArgMax", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Softmax", "hilt.MaxPool"}
_ATTEMPTS = 10
_CLAMPED = "has_clamped_masks"


@dataclass(frozen=True)
class _Origin:
    """A node's input through which a mask enters the graph."""

    node: ir.Node
    index: int
    value: ir.Value
    peak: float

    @property
    def is_enormous(self) -> bool:
        return self.peak > LARGEST_QUANTIZED

    def clamp(self, bound: float) -> None:
        self.node.replace_input_with(self.index, Builder(self.node)("Clip", self.value, -bound, bound))

    def restore(self) -> None:
        clip = operands(self.node)[self.index].producer()
        self.node.replace_input_with(self.index, self.value)
        if clip is not None and clip.graph is not None:
            clip.graph.remove(clip, safe=True)


def saturate_masks(model: ir.Model, samples: Samples, capabilities: Capabilities) -> None:
    origins = _origins(model, samples)
    if not origins:
        return
    masked, ordinary_peaks = _measure(model, samples)
    tabulated = tabulated_nodes(model.graph)
    masks, stuck = [], []
    for origin in origins:
        if origin.node in tabulated and not _leaves_table(origin.node, tabulated, masked):
            continue
        ends = _ends(origin.node, masked)
        if ends <= (_SINKS if origin.is_enormous else {"Softmax"}):
            masks.append(origin)
        elif origin.is_enormous:
            stuck.append(origin)

    reached = {value for origin in masks for value in _masked_after(origin.node, masked)}
    beside = {*reached, *(value for origin in masks for value in operands(origin.node))}
    peak = max((ordinary_peaks.get(value, 0.0) for value in beside), default=0.0)
    if masks and _find_bound(model, samples, masks, peak or 1.0):
        model.graph.meta[_CLAMPED] = True
        for node in filter(None, (value.producer() for value in reached)):
            mark_wide(node)
    else:
        stuck += [origin for origin in masks if origin.is_enormous]
    if stuck:
        reason = (
            "it has to stay in float: its operand of magnitude {:.3g} fits no quantized range, "
            "and is not just a mask before a softmax, minimum, maximum or clamp"
        )
        refusals = [refusal(origin.node, reason.format(origin.peak)) for origin in stuck]
        raise UnsupportedModel(capabilities.target, list(dict.fromkeys(refusals)))


def has_clamped_masks(model: ir.Model) -> bool:
    return bool(model.graph.meta.get(_CLAMPED))


def _peak(array: Array) -> float:
    return float(np.fmax.reduce(np.abs(array), axis=None, initial=0))


def _origins(model: ir.Model, samples: Samples) -> list[_Origin]:
    graph = model.graph
    peaks = dict.fromkeys(filter(is_float, graph.inputs), 0.0)
    for sample in samples if peaks else ():
        for value, array in zip(graph.inputs, in_graph_types(model, sample), strict=True):
            if value in peaks:
                peaks[value] = max(peaks[value], _peak(array))
    for value in graph.initializers.values():
        if is_float(value) and (constant := constant_of(value)) is not None:
            peaks[value] = _peak(constant)
    return [
        _Origin(node, index, value, peaks[value])
        for node in graph
        for index, value in enumerate(node.inputs)
        # A bound that far out is simply never reached.
        if value in peaks
        and value
        and peaks[value] >= SMALLEST_MASK
        and not (op_name(node) == "Clip" and index)
    ]


def _measure(model: ir.Model, samples: Samples) -> tuple[set[ir.Value], dict[ir.Value, float]]:
    """The tensors that hold a mask's values, and each tensor's largest other magnitude."""
    values = [*model.graph.inputs, *(node.outputs[0] for node in model.graph)]
    values = [value for value in values if is_float(value)]
    runner, masked, peaks = HostRunner(model, values), set(), dict.fromkeys(values, 0.0)
    for sample in samples:
        for value, array in zip(values, runner.run(in_graph_types(model, sample)), strict=True):
            # A logit that is added to the smallest mask brings it a little closer to zero.
            is_mask = np.abs(array) >= SMALLEST_MASK / 2
            if is_mask.any():
                masked.add(value)
            peaks[value] = max(peaks[value], _peak(array[~is_mask]))
    return masked, peaks


def _masked_after(node: ir.Node, masked: set[ir.Value]) -> set[ir.Value]:
    """The output of `node`, and on from there every tensor that the mask's values reach."""
    reached: set[ir.Value] = set()
    pending = [node]
    while pending:
        node = pending.pop()
        result = node.outputs[0]
        # A sample may happen to mask nothing, so what carries a mask on is followed in any case.
        carries = op_name(node) in _CARRIERS and not any(value in masked for value in reached)
        if result not in reached and (result in masked or carries):
            reached.add(result)
            pending += result.consumers()
    return reached


def _ends(node: ir.Node, masked: set[ir.Value]) -> set[str]:
    """What becomes of a mask: the ops, other than those that carry it on, that read it."""
    reached = _masked_after(node, masked)
    readers = {node, *(user for value in reached for user in value.consumers())}
    carriers = {user for user in readers if op_name(user) in _CARRIERS and user.outputs[0] in reached}
    escapes = {"output"} if any(value.is_graph_output() for value in reached) else set()
    return {op_name(user) for user in readers - carriers} | escapes


def _leaves_table(node: ir.Node, tabulated: dict[ir.Node, ir.Value], masked: set[ir.Value]) -> bool:
    """A table is computed in float, so what is enormous only inside it does no harm."""
    reached = _masked_after(node, masked) & masked
    return any(user not in tabulated for value in reached for user in value.consumers())


def _find_bound(model: ir.Model, samples: Samples, masks: Sequence[_Origin], peak: float) -> bool:
    """Clamp the masks, ever less tightly, until the outputs are as they were."""
    original = HostRunner(model)
    for attempt in range(_ATTEMPTS):
        for mask in masks:
            mask.clamp(4 * peak * 3**attempt)
        clamped = HostRunner(model)
        arrays = (in_graph_types(model, sample) for sample in samples)
        if all(all(map(_agree, original.run(each), clamped.run(each))) for each in arrays):
            return True
        for mask in masks:
            mask.restore()
    return False


def _agree(expected: Array, actual: Array) -> bool:
    """To well under a 16-bit step."""
    if expected.dtype.kind != "f":
        return bool((expected == actual).all())
    tolerance = 1e-5 * _peak(expected[~is_enormous(expected)])
    return bool(np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True))
