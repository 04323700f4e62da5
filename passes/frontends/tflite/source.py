"""A TFLite model that computes in float."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Array

from ..source import GraphSource, InputSpec
from . import litert
from .edit import keep_part
from .model import Subgraph, TfliteModel
from .weights import NUMPY_TYPES, hybrid_weights


class TfliteSource(GraphSource):
    inputs: tuple[InputSpec, ...]

    def __init__(self, model: TfliteModel, inputs: tuple[InputSpec, ...]) -> None:
        self.name, self.inputs, self._model = model.path.stem, inputs, model
        self._hybrid = [
            (graph_number, number, place)
            for graph_number, graph in enumerate(model.subgraphs)
            for number, operator in enumerate(graph.operators)
            for place in hybrid_weights(graph, operator)
        ]
        self.framework = litert.NAME + (" (on dequantized weights)" if self._hybrid else "")

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        from .importer import import_model  # a quantized model need not load the passes

        return import_model(self._model, inputs)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return litert.run(self.name, self._model.data, inputs, self._hybrid)

    def intermediates(self, inputs: Sequence[Array]) -> list[Array]:
        graph = self._model.main
        results = [index for operator in graph.operators for index in operator.outputs]
        data = keep_part(self._model.data, graph.inputs, results, range(len(graph.operators)))
        return litert.run(self.name, data, inputs, self._hybrid)


def port_dtypes(graph: Subgraph) -> dict[int, np.dtype[Any]]:
    """By tensor index, the types of the inputs and outputs."""
    refusals = [
        Refusal(role, tensor.name, f"it is {tensor.type}, which hilt cannot pass to a device or back")
        for role, ends in (("input", graph.inputs), ("output", graph.outputs))
        for tensor in (graph.tensors[index] for index in ends)
        if tensor.type not in NUMPY_TYPES
    ]
    if refusals:
        raise UnsupportedModel("hilt", refusals)
    return {index: np.dtype(graph.tensors[index].type) for index in graph.inputs + graph.outputs}
