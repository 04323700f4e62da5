"""Let the narrow channels of a tensor between two layers use more of its range.

    relu(x * V + b) * W  ->  relu(x * (V * s) + b * s) * (W / s)

One channel's range is far less certain than its tensor's, and a channel that outgrows it is clipped. So this
is done only where it gains much, and never across a ReLU6, which would cut the larger values.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ..base.program import Array
from ..graph.builder import add_constant
from ..graph.helpers import (
    attribute,
    constant_of,
    op_name,
    operands,
    optional_input,
    scalar_of,
    sole_consumer,
)
from ..graph.host import HostRunner, in_graph_types
from .calibrate import tuning_indices
from .moments import tunable_layers
from .predicates import LARGEST_QUANTIZED, is_enormous

_FEWEST_SAMPLES, _MOST_SAMPLES = 12, 32
_LARGEST_FACTOR = 256
_LEAST_GAIN = 4.0
"""By which the noise that the tensor's rounding gives its readers has to fall."""


def equalise(model: ir.Model, samples: Sequence[Sequence[Array]]) -> None:
    chosen = tuning_indices(len(samples), _MOST_SAMPLES)
    if len(chosen) < _FEWEST_SAMPLES or not (links := dict(_between_layers(model.graph))):
        return
    runner = HostRunner(model, [writer.outputs[0] for writer in links])
    ends: dict[ir.Node, list[Array]] = {writer: [] for writer in links}
    for index in chosen:
        for writer, array in zip(links, runner.run(in_graph_types(model, samples[index])), strict=True):
            rows = array.reshape(-1, array.shape[-1])
            ends[writer].append(np.stack([-rows.min(axis=0), rows.max(axis=0)]))
    for writer, tensor in links.items():
        if not is_enormous(seen := np.array(ends[writer], np.float64)).any():
            room = _room(seen, has_relu=tensor is not writer.outputs[0])
            _scale(writer, tensor.consumers(), _factors(room, tensor.consumers()))


def _between_layers(graph: ir.Graph) -> Iterator[tuple[ir.Node, ir.Value]]:
    """Each layer whose output only other layers read, with that tensor. Shared weights stay as they are."""
    layers = tunable_layers(graph)
    users = Counter(layers.values())
    free = {node: None for node, first in layers.items() if users[first] == 1}
    for writer in free:
        tensor = writer.outputs[0]
        if (user := sole_consumer(tensor)) and _is_relu(user):
            tensor = user.outputs[0]
        if all(use.node in free and use.idx == 0 for use in tensor.uses()):
            yield writer, tensor


def _is_relu(node: ir.Node) -> bool:
    low, high = (optional_input(node, index) for index in (1, 2))
    is_open = high is None or (scalar_of(high) or 0) > LARGEST_QUANTIZED
    return op_name(node) == "Clip" and scalar_of(low) == 0 and is_open


def _room(seen: Array, *, has_relu: bool) -> Array:
    """How many times each channel fits the range, from its reach below and above 0 in each sample."""
    ends, halves = seen.max(axis=0), [seen[start::2].max(axis=0).sum(axis=0) for start in (0, 1)]
    # A channel that a ReLU seldom lets through is small only until it does, so its whole width counts.
    width, sides = ends.sum(axis=0), slice(1 if has_relu else 0, None)
    reach = np.maximum(ends[sides], 0) + width / 2
    room = (ends[sides].max(axis=1, keepdims=True) / np.maximum(reach, 1e-30)).min(axis=0)
    is_steady = (np.minimum(*halves) > width / 2) & (width > np.abs(ends).max(axis=0) / 8)
    return np.where(is_steady, np.clip(room, 1, _LARGEST_FACTOR), 1)


def _factors(room: Array, readers: Sequence[ir.Node]) -> Array:
    power, is_dense = np.zeros_like(room), False
    for reader in readers:
        weight, groups = np.asarray(constant_of(reader.inputs[1])), attribute(reader, "group", 1)
        power += np.square(weight, dtype=np.float64).reshape(groups, -1, weight.shape[-1]).sum(axis=1).ravel()
        is_dense |= groups == 1
    factors = room
    if is_dense and (room == 1).any():
        # Its filters span the channels, so what one gains in steps, its weights may lose.
        factors = np.clip(np.sqrt(room * np.sqrt(power / max(np.median(power[room == 1]), 1e-60))), 1, room)
    helps = power.sum() > _LEAST_GAIN * (power / np.square(factors)).sum()
    return np.asarray(factors if helps else np.ones_like(room), np.float32)


def _scale(writer: ir.Node, readers: Sequence[ir.Node], factors: Array) -> None:
    if (factors == 1).all():
        return
    for index in (1, 2):
        _change(writer, index, (np.asarray(constant_of(writer.inputs[index])).T * factors).T)
    for reader in readers:
        weight, groups = np.asarray(constant_of(reader.inputs[1])), attribute(reader, "group", 1)
        grouped = weight.reshape(groups, -1, weight.shape[-1]) / factors.reshape(groups, 1, -1)
        _change(reader, 1, grouped.reshape(weight.shape))


def _change(layer: ir.Node, index: int, array: Array) -> None:
    assert layer.graph is not None
    old = operands(layer)[index]
    layer.replace_input_with(index, add_constant(layer.graph, np.ascontiguousarray(array)))
    if not old.uses():
        layer.graph.initializers.pop(old.name or "")
