"""Quantized and Vela-compiled models: the device gets the integer core, and ports convert at its edges."""

import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ethosu.vela.tflite.Model import Model

from hilt.passes.base.program import Array, Port, Quantization, Segment

from ..flatbuffer import items, reading
from ..source import InputSpec, ProgramSource
from .edit import keep_part
from .model import Subgraph, Tensor, TfliteModel

# A place in the vtable of QuantizationParameters.
_QUANTIZED_DIMENSION = 16

_UNSIGNED_OFFSET = 128


class TfliteQuantization(Quantization):
    def quantize(self, real: Array, dtype: np.dtype[Any]) -> Array:
        """Round as TFLite's reference QUANTIZE does: divide in float32, with ties away from zero."""
        limits = np.iinfo(dtype)
        with np.errstate(over="ignore"):
            steps = (real.astype(np.float32) / np.float32(self.scale)).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        return np.asarray(np.clip(rounded + self.zero_point, limits.min, limits.max)).astype(dtype)


@dataclass(frozen=True)
class UnsignedPort(Port):
    """The model's uint8 is the device's int8, 128 higher."""

    def to_device(self, array: Array) -> Array:
        if array.dtype == self.device_dtype:
            return array
        return np.asarray(array.astype(np.int16) - _UNSIGNED_OFFSET).astype(np.int8)

    def from_device(self, array: Array) -> Array:
        return np.asarray(array.astype(np.int16) + _UNSIGNED_OFFSET).astype(np.uint8)


def open_quantized(model: TfliteModel, specs: tuple[InputSpec, ...]) -> ProgramSource:
    graph = model.main
    inner, cut = _edges(graph)
    inputs, outputs = ([inner.get(n, n) for n in ends] for ends in (graph.inputs, graph.outputs))
    kept = [number for number in range(len(graph.operators)) if number not in cut]

    data = bytearray(model.data)
    with reading(model.path, model.data) as buffer:
        root = Model.GetRootAs(buffer, 0)
        if not model.is_compiled:
            _mend_quantized_dimensions(data, root.Subgraphs(0))
        core = keep_part(bytes(data), inputs, outputs, kept) if cut else bytes(data)

    def ports(ends: Sequence[int]) -> tuple[Port, ...]:
        tensors = graph.tensors
        return tuple(_port(tensors[n], tensors[inner.get(n, n)], place) for place, n in enumerate(ends))

    kind = "vela" if model.is_compiled else "tflite"
    segment = Segment(kind, core, ports(graph.inputs), ports(graph.outputs))
    return ProgramSource(model.path.stem, specs, segment)


def _edges(graph: Subgraph) -> tuple[dict[int, int], set[int]]:
    """The core's tensor for each input and output that the host converts, and the operators it replaces."""
    reads = Counter(index for operator in graph.operators for index in operator.inputs)
    inner, cut = {}, set()
    for number, operator in enumerate(graph.operators):
        if operator.op not in ("QUANTIZE", "DEQUANTIZE") or len(operator.inputs + operator.outputs) != 2:
            continue
        before, after = operator.inputs + operator.outputs
        if before in graph.inputs and before not in graph.outputs and reads[before] == 1:
            outer, core = before, after
        elif after in graph.outputs and not reads[after]:
            outer, core = after, before
        else:
            continue
        if _host_converts(graph.tensors[outer], graph.tensors[core]):
            inner[outer] = core
            cut.add(number)
    return inner, cut


def _host_converts(outer: Tensor, core: Tensor) -> bool:
    if not _quantization(core) or core.data is not None or core.type not in ("int8", "uint8", "int16"):
        return False
    shifted = ("uint8", "int8", core.scales, (core.zero_points[0] + _UNSIGNED_OFFSET,))
    return outer.type == "float32" or (outer.type, core.type, outer.scales, outer.zero_points) == shifted


def _quantization(tensor: Tensor) -> Quantization | None:
    if not tensor.is_quantized or len(tensor.scales) != 1:
        return None
    return TfliteQuantization(tensor.scales[0], tensor.zero_points[0])


def _port(outer: Tensor, core: Tensor, position: int) -> Port:
    kind = UnsignedPort if (outer.type, core.type) == ("uint8", "int8") else Port
    dtype, device_dtype = np.dtype(outer.type), np.dtype(core.type)
    return kind(outer.name, position, outer.shape, dtype, device_dtype, _quantization(core))


def _mend_quantized_dimensions(data: bytearray, graph: Any) -> None:
    """Old converters gave a bias the channel axis of its weights. LiteRT refuses that; it can only mean 0."""
    for tensor in items(graph, "Tensors"):
        parameters = tensor.Quantization()
        if parameters and tensor.ShapeLength() == 1 and parameters.QuantizedDimension():
            struct.pack_into(
                "<i", data, parameters._tab.Pos + parameters._tab.Offset(_QUANTIZED_DIMENSION), 0
            )
