"""Quantized and Vela-compiled TFLite files, which are deployed without lowering."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from ..errors import Refusal, UnsupportedModel
from ..program import Port, Program, Quantization
from .flatbuffer import items, reading, text
from .source import InputSpec, ProgramSource

_TYPE_NAMES = {code: name.lower() for name, code in vars(TensorType).items() if name.isupper()}
_PORT_TYPES = {"bool", "int8", "uint8", "int16", "int32", "int64"}
_QUANTIZED_DIMENSION = 16
"""That field's place in the vtable of QuantizationParameters."""


def open_tflite(path: Path, data: bytes) -> ProgramSource:
    with reading(path, data) as buffer:
        model = Model.GetRootAs(buffer, 0)
        _read_through(model, len(data))
        graph = items(model, "Subgraphs")[0]
        tensors = items(graph, "Tensors")
        input_indices = items(graph, "Inputs")
        inputs = [tensors[index] for index in input_indices]
        outputs = [tensors[index] for index in items(graph, "Outputs")]
        _refuse_floats(inputs, outputs)
        compiled = any(code.CustomCode() == b"ethos-u" for code in items(model, "OperatorCodes"))
        program = Program(
            "vela" if compiled else "tflite",
            data if compiled else _mend_quantized_dimensions(data, tensors),
            tuple(_port(tensor, position) for position, tensor in enumerate(inputs)),
            tuple(_port(tensor, position) for position, tensor in enumerate(outputs)),
        )
        valid_values = _valid_values(model, graph, tensors)
    specs = tuple(
        InputSpec(port.name, port.dtype, port.shape, valid_values.get(index))
        for port, index in zip(program.inputs, input_indices, strict=True)
    )
    return ProgramSource(path.stem, specs, program)


def _read_through(model: Any, size: int) -> None:
    """Touch what native tools will read, so that a truncated file stops here."""
    model.Description()
    buffers = items(model, "Buffers")
    for buffer in buffers:
        buffer.DataAsNumpy()
        if buffer.Offset() + buffer.Size() > size:
            raise IndexError("buffer")
    codes = [(_builtin(code), code.Version(), code.CustomCode()) for code in items(model, "OperatorCodes")]
    for entry in items(model, "Metadata"):
        entry.Name()
    for graph in items(model, "Subgraphs"):
        graph.Name()
        tensors = items(graph, "Tensors")
        for tensor in tensors:
            tensor.Name()
            tensor.ShapeAsNumpy()
            if tensor.Buffer() >= max(1, len(buffers)):
                raise IndexError("buffer")
            if parameters := tensor.Quantization():
                parameters.ScaleAsNumpy()
                parameters.ZeroPointAsNumpy()
        for operator in items(graph, "Operators"):
            operator.CustomOptionsAsNumpy()
            operands = items(operator, "Inputs") + items(operator, "Outputs")
            if operator.OpcodeIndex() >= len(codes) or not all(-1 <= n < len(tensors) for n in operands):
                raise IndexError("operator")


def _builtin(code: Any) -> int:
    """Old files fill only the deprecated field, and new ones saturate it."""
    return int(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))


def _refuse_floats(inputs: list[Any], outputs: list[Any]) -> None:
    refusals = [
        Refusal(
            op=role,
            node=text(tensor.Name()),
            reason=f"it is {_TYPE_NAMES[tensor.Type()]}, and only TFLite models with integer inputs and "
            "outputs are supported; quantize it fully (inference_input_type and inference_output_type "
            "too), or pass the model as ONNX or PyTorch",
        )
        for role, tensors in (("input", inputs), ("output", outputs))
        for tensor in tensors
        if _TYPE_NAMES[tensor.Type()] not in _PORT_TYPES
    ]
    if refusals:
        raise UnsupportedModel("hilt", refusals)


def _port(tensor: Any, position: int) -> Port:
    dtype = np.dtype(_TYPE_NAMES[tensor.Type()])
    shape = tuple(items(tensor, "Shape"))
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    parameters = tensor.Quantization()
    quantization = None
    if parameters and parameters.ScaleLength() == 1 and 0 < parameters.Scale(0) < math.inf:
        quantization = Quantization(parameters.Scale(0), parameters.ZeroPoint(0))
    return Port(text(tensor.Name()) or str(position), position, shape, dtype, dtype, quantization)


def _mend_quantized_dimensions(data: bytes, tensors: list[Any]) -> bytes:
    """Old converters gave a bias the channel axis of its weights. LiteRT refuses that; it can only mean 0."""
    mended = bytearray(data)
    for tensor in tensors:
        parameters = tensor.Quantization()
        if parameters and tensor.ShapeLength() == 1 and parameters.QuantizedDimension():
            start = parameters._tab.Pos + parameters._tab.Offset(_QUANTIZED_DIMENSION)
            mended[start : start + 4] = bytes(4)
    return bytes(mended)


def _valid_values(model: Any, graph: Any, tensors: list[Any]) -> dict[int, range | tuple[int, ...]]:
    """By tensor index, what the operands that are shapes or indices may hold."""
    codes = [_builtin(code) for code in items(model, "OperatorCodes")]
    valid: dict[int, range | tuple[int, ...]] = {}
    for operator in items(graph, "Operators"):
        code, operands = codes[operator.OpcodeIndex()], items(operator, "Inputs")
        if code == BuiltinOperator.TRANSPOSE_CONV:
            valid[operands[0]] = tuple(items(tensors[operator.Outputs(0)], "Shape"))
        elif code == BuiltinOperator.RESHAPE and len(operands) == 2:
            valid[operands[1]] = tuple(items(tensors[operator.Outputs(0)], "Shape"))
        elif code == BuiltinOperator.GATHER:
            valid[operands[1]] = range(min(items(tensors[operands[0]], "Shape")))
    return valid
