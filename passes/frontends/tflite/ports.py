"""Giving a TFLite file's inputs and outputs their names and scales. Its other bytes stay where they are."""

import struct
from collections.abc import Sequence

import flatbuffers
import numpy as np
from ethosu.vela.tflite import QuantizationParameters, Tensor
from ethosu.vela.tflite.Model import Model

from hilt.passes.base.program import Port

_TENSORS = 4
"""A place in the vtable of SubGraph."""


def with_ports(data: bytes, inputs: Sequence[Port], outputs: Sequence[Port]) -> bytes:
    """There is a port for each input and output of the main subgraph. A tensor with two takes the first."""
    graph, edited = Model.GetRootAs(data, 0).Subgraphs(0), bytearray(data)
    indices = [*map(graph.Inputs, range(len(inputs))), *map(graph.Outputs, range(len(outputs)))]
    tensors = graph._tab.Vector(graph._tab.Offset(_TENSORS))
    for index, port in dict(reversed(list(zip(indices, (*inputs, *outputs), strict=True)))).items():
        # A table cannot grow, so a new one goes at the end, and the vector of tensors points there.
        table, entry = _described(graph.Tensors(index), port), tensors + 4 * index
        edited += bytes(-len(edited) % 8)
        struct.pack_into("<I", edited, entry, len(edited) + struct.unpack_from("<I", table)[0] - entry)
        edited += table
    return bytes(edited)


def _described(old: Tensor.Tensor, port: Port) -> bytes:
    """The tensor as a flatbuffer of its own."""
    builder, quantization = flatbuffers.Builder(), 0
    if grid := port.quantization:
        scales = builder.CreateNumpyVector(np.array([grid.scale], "<f4"))
        zero_points = builder.CreateNumpyVector(np.array([grid.zero_point], "<i8"))
        QuantizationParameters.Start(builder)
        QuantizationParameters.AddScale(builder, scales)
        QuantizationParameters.AddZeroPoint(builder, zero_points)
        quantization = QuantizationParameters.End(builder)
    name = builder.CreateString(port.name, errors="backslashreplace")
    shape = builder.CreateNumpyVector(np.array(port.shape, "<i4"))
    Tensor.Start(builder)
    Tensor.AddShape(builder, shape)
    Tensor.AddType(builder, old.Type())
    Tensor.AddBuffer(builder, old.Buffer())
    Tensor.AddName(builder, name)
    Tensor.AddQuantization(builder, quantization)
    builder.Finish(Tensor.End(builder))
    return bytes(builder.Output())
