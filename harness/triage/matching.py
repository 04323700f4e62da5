"""Finds a tensor among those of another graph. Passes rename, fuse and transpose, so it goes by value."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import op_name, operands
from hilt.passes.graph.host import HostRunner, in_graph_types

from ..compare.differences import closeness_db, rearrangements

_SAMPLES = 256
_MAX_TIES = 8


def computed_values(model: ir.Model, inputs: Sequence[Array]) -> dict[str, Array]:
    """By name, the inputs and every tensor that depends on what they hold."""
    varying = dict.fromkeys(model.graph.inputs)
    for node in model.graph:
        has_body = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
        if op_name(node) not in ("Shape", "Size") and (has_body or any(x in varying for x in operands(node))):
            varying |= dict.fromkeys(value for value in node.outputs if value.name)
    arrays = HostRunner(model, list(varying)).run(in_graph_types(model, inputs))
    return {
        value.name or "": array
        for value, array in zip(varying, arrays, strict=True)
        if isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    }


def rounding_db(dtype: np.dtype[np.generic]) -> float:
    """Tensors of this type that are closer than this differ by rounding alone."""
    return 45.0 if dtype == np.float16 else 80.0


class Matcher:
    def __init__(self, known: Iterable[Array]) -> None:
        self._by_size: defaultdict[int, list[Array]] = defaultdict(list)
        for array in known:
            self._by_size[array.size].append(array)
        self._by_shape: dict[tuple[int, ...], tuple[list[Array], Array]] = {}

    def closest(self, array: Array) -> Array | None:
        """The known tensor that is most like `array`, rearranged to its shape."""
        if not array.size or not self._by_size[array.size]:
            return None
        if array.shape not in self._by_shape:
            views = [v for known in self._by_size[array.size] for v in rearrangements(known, array.shape)]
            self._by_shape[array.shape] = views, np.stack([_sample(view) for view in views])
        views, samples = self._by_shape[array.shape]
        distances = np.abs(samples - _sample(array)).sum(axis=1)
        ties: list[Array] = [
            views[index] for index in np.flatnonzero(distances <= distances.min())[:_MAX_TIES]
        ]
        return max(ties, key=lambda view: closeness_db(array, view))

    def has(self, array: Array) -> bool:
        closest = self.closest(array)
        return closest is not None and closeness_db(array, closest) >= rounding_db(array.dtype)


def _sample(array: Array) -> Array:
    places = np.random.default_rng(0).integers(array.size, size=_SAMPLES)
    return np.clip(np.nan_to_num(array.flat[places].astype(np.float64)), -1e30, 1e30)


def first_diverging(
    graph: ir.Graph, values: Mapping[str, Array], other: Matcher, outputs: Iterable[int]
) -> ir.Node | None:
    """The first node from which only tensors that `other` lacks lead to one of the `outputs`.

    A tensor that is merely fused away or new is no such start, since what follows it matches again.
    """
    diverging: set[ir.Node] = set()
    pending = [graph.outputs[index] for index in outputs]
    while pending:
        value = pending.pop()
        node, array = value.producer(), values.get(value.name or "")
        if node and node not in diverging and array is not None and not other.has(array):
            diverging.add(node)
            pending += operands(node)
    return next((node for node in graph if node in diverging), None)
