"""Cuts a quantized TFLite model between its operators."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hilt.passes.base.program import Array, Port, Quantization, Segment
from hilt.passes.cutting import Cutter, Unit
from hilt.passes.frontends.tflite.edit import keep_part
from hilt.passes.frontends.tflite.model import ABSENT, Subgraph, read_model


class TfliteCutter(Cutter):
    """Tensors go by their indices, since their names may repeat."""

    def __init__(self, segment: Segment, inputs: Sequence[Array]) -> None:
        self._data = segment.data
        self._graph = graph = read_model(Path("model.tflite"), segment.data).main
        units = [
            Unit(((each.name, each.op),), self._computed(each.inputs), self._computed(each.outputs))
            for each in graph.operators
        ]
        arrays = dict(zip(map(str, graph.inputs), inputs, strict=True))
        super().__init__(units, arrays, self._computed(graph.outputs))

    def _computed(self, indices: Iterable[int]) -> tuple[str, ...]:
        return tuple(str(n) for n in indices if n != ABSENT and self._graph.tensors[n].data is None)

    def _segment(self, start: int, stop: int, inputs: Sequence[str], outputs: Sequence[str]) -> Segment:
        read, written = list(map(int, inputs)), list(map(int, outputs))
        data = keep_part(self._data, read, written, range(start, stop))
        return Segment("tflite", data, ports_of(self._graph, read), ports_of(self._graph, written))


def ports_of(graph: Subgraph, indices: Sequence[int]) -> tuple[Port, ...]:
    ports = []
    for position, tensor in enumerate(graph.tensors[index] for index in indices):
        dtype = np.dtype(tensor.type)
        scaling = Quantization(tensor.scales[0], tensor.zero_points[0]) if tensor.is_quantized else None
        ports.append(Port(tensor.name, position, tensor.shape, dtype, dtype, scaling))
    return tuple(ports)
