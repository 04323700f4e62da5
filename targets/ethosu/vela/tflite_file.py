"""The parts of a TFLite file that say what Vela compiled and where tensors lie."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from hilt.passes.base.errors import InputError

NPU_OPERATOR = "ethos-u"

_OPERATORS = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name for name, code in vars(TensorType).items() if name.isupper()}
_OFFSETS_HEADER_WORDS = 3


@dataclass(frozen=True)
class Tensor:
    name: str
    size: int
    """In bytes."""

    data: bytes
    offset: int | None
    """Its place in the arena, if Vela planned one."""

    fill: int | None
    """For a variable, the byte that TFLite Micro fills it with before the first run."""


@dataclass(frozen=True)
class Operator:
    op: str
    inputs: list[int]
    outputs: list[int]


@dataclass(frozen=True)
class Subgraph:
    """Inputs and outputs are indexes of tensors."""

    tensors: list[Tensor]
    operators: list[Operator]
    inputs: list[int]
    outputs: list[int]


def read_main_subgraph(data: bytes) -> Subgraph:
    try:
        model = Model.GetRootAs(data)
        graph = model.Subgraphs(0)
        offsets = _arena_offsets(model)
        return Subgraph(
            [_tensor(model, graph.Tensors(i), offsets.get(i)) for i in range(graph.TensorsLength())],
            [_operator(model, graph.Operators(i)) for i in range(graph.OperatorsLength())],
            *_ends(graph),
        )
    except (struct.error, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the TFLite file is damaged ({error}); export it again") from error


def _ends(holder: Any) -> tuple[list[int], list[int]]:
    return (
        [holder.Inputs(i) for i in range(holder.InputsLength())],
        [holder.Outputs(i) for i in range(holder.OutputsLength())],
    )


def _buffer(model: Any, index: int) -> bytes:
    buffer = model.Buffers(index)
    return bytes(buffer.DataAsNumpy()) if buffer.DataLength() else b""


def _arena_offsets(model: Any) -> dict[int, int]:
    for index in range(model.MetadataLength()):
        if (entry := model.Metadata(index)).Name() == b"OfflineMemoryAllocation":
            words = np.frombuffer(_buffer(model, entry.Buffer()), "<i4")[_OFFSETS_HEADER_WORDS:]
            return {tensor: int(offset) for tensor, offset in enumerate(words) if offset >= 0}
    return {}


def _tensor(model: Any, tensor: Any, offset: int | None) -> Tensor:
    bits = int("".join(filter(str.isdigit, _TYPES[tensor.Type()])) or 8)
    count = math.prod(tensor.Shape(axis) for axis in range(tensor.ShapeLength()))
    name = (tensor.Name() or b"").decode(errors="replace")
    return Tensor(name, (count * bits + 7) // 8, _buffer(model, tensor.Buffer()), offset, _fill(tensor))


def _fill(tensor: Any) -> int | None:
    if not tensor.IsVariable():
        return None
    parameters = tensor.Quantization()
    return int(parameters.ZeroPoint(0)) & 0xFF if parameters and tensor.Type() == TensorType.INT8 else 0


def _operator(model: Any, operator: Any) -> Operator:
    code = model.OperatorCodes(operator.OpcodeIndex())
    builtin = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    custom = (code.CustomCode() or b"").decode(errors="replace")
    return Operator(custom or _OPERATORS.get(builtin, f"operator {builtin}"), *_ends(operator))
