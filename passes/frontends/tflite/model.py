"""A TFLite file, read whole with Vela's schema, so that a damaged one stops here and not in a native tool."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.BuiltinOptions import BuiltinOptions
from ethosu.vela.tflite.BuiltinOptions2 import BuiltinOptions2
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from hilt.passes.base.errors import Refusal

from ..flatbuffer import items, reading, text

ABSENT = -1
"""The index of an optional operand that is left out."""

NPU_OPERATOR, NPU_OPERANDS = "ethos-u", 4
"""Its payload, constants, arena and fast arena come before its inputs."""

MEMORY_PLAN = b"OfflineMemoryAllocation"
PLAN_HEADER_WORDS = 3
"""That metadata has a version and the counts of subgraphs and tensors, then each tensor's offset."""


def _names(enumeration: type) -> dict[int, str]:
    return {
        code: name for name, code in vars(enumeration).items() if isinstance(code, int) and name[0] != "_"
    }


_TYPES, _OPS = _names(TensorType), _names(BuiltinOperator)
_OPTIONS, _MORE_OPTIONS = _names(BuiltinOptions), _names(BuiltinOptions2)


def names_subgraphs(option: str) -> bool:
    return option.endswith(("Subgraph", "SubgraphIndex", "SubgraphIndices", "CalledComputations"))


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    """As NumPy spells it, if it has the type."""

    shape: tuple[int, ...]
    signature: tuple[int | None, ...]
    """The shape, with None for each dimension that may be resized."""

    data: memoryview | None
    """Of a constant."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantized_axis: int
    is_variable: bool
    is_packed: bool
    """Stored sparsely, or quantized in blocks."""

    arena_offset: int | None
    """Its place in the arena, if a compiler has planned one."""

    @property
    def nbytes(self) -> int:
        bits = int("".join(filter(str.isdigit, self.type)) or 8)
        return (math.prod(self.shape) * bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return "float" in self.type

    @property
    def is_quantized(self) -> bool:
        return "int" in self.type and (self.is_packed or any(0 < scale < math.inf for scale in self.scales))


@dataclass(frozen=True)
class Operator:
    op: str
    """The builtin's name, or the custom code."""

    is_custom: bool
    name: str
    """TFLite names tensors only, so this is the name of the first output."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: defaultdict[str, Any]
    """By the schema's names, such as "StrideH". As in TFLite, all are 0 where the file has none."""

    @property
    def callees(self) -> list[int]:
        """The numbers of the subgraphs that it runs."""
        return [
            int(n) for name, value in self.options.items() if names_subgraphs(name) for n in np.ravel(value)
        ]

    def refusal(self, reason: str) -> Refusal:
        return Refusal(self.op, self.name, reason)


@dataclass(frozen=True)
class Subgraph:
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def computed(self, indices: tuple[int, ...]) -> list[Tensor]:
        """Those of the tensors that are not constants."""
        return [self.tensors[n] for n in indices if n != ABSENT and self.tensors[n].data is None]


@dataclass(frozen=True)
class TfliteModel:
    path: Path
    data: bytes
    subgraphs: list[Subgraph]
    main: Subgraph
    signatures: dict[str, int]
    """The number of each one's subgraph."""

    @property
    def is_compiled(self) -> bool:
        return any(operator.op == NPU_OPERATOR for operator in self.main.operators)


def read_model(path: Path, data: bytes) -> TfliteModel:
    with reading(path, data) as buffer:
        model = Model.GetRootAs(buffer, 0)
        model.Description()
        buffers = [_buffer(each, data) for each in items(model, "Buffers")] or [None]
        codes = [_code(code) for code in items(model, "OperatorCodes")]
        offsets = _arena_offsets(model, buffers)
        subgraphs = [_subgraph(graph, buffers, codes, offsets) for graph in items(model, "Subgraphs")]
        signatures = {
            text(each.SignatureKey()): each.SubgraphIndex() for each in items(model, "SignatureDefs")
        }
        return TfliteModel(path, data, subgraphs, subgraphs[0], signatures)


@lru_cache(maxsize=1)
def tensors_of(data: bytes) -> list[Tensor]:
    """Those of all subgraphs, for a file that has been opened before. Each run asks several times."""
    return [tensor for graph in read_model(Path("model.tflite"), data).subgraphs for tensor in graph.tensors]


def _buffer(buffer: Any, data: bytes) -> memoryview | None:
    start, size = buffer.Offset(), buffer.Size()
    if start + size > len(data):
        raise IndexError("buffer")
    if size:
        return memoryview(data)[start : start + size]
    return memoryview(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _arena_offsets(model: Any, buffers: list[memoryview | None]) -> Iterator[int | None]:
    """For each tensor of each subgraph in turn."""
    plans = [buffers[entry.Buffer()] for entry in items(model, "Metadata") if entry.Name() == MEMORY_PLAN]
    words = np.frombuffer(plans[0] or b"", "<i4")[PLAN_HEADER_WORDS:].tolist() if plans else []
    return (offset if offset >= 0 else None for offset in words)


def _code(code: Any) -> tuple[str, bool]:
    code.Version()
    # Old files fill only the deprecated field, and new ones saturate it.
    builtin, custom = max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), text(code.CustomCode())
    if builtin == BuiltinOperator.CUSTOM:
        return custom, True
    return _OPS.get(builtin, f"builtin operator {builtin}"), False


def _subgraph(
    graph: Any, buffers: list[memoryview | None], codes: list[tuple[str, bool]], offsets: Iterator[int | None]
) -> Subgraph:
    graph.Name()
    tensors = [
        _tensor(tensor, index, buffers, next(offsets, None))
        for index, tensor in enumerate(items(graph, "Tensors"))
    ]

    def indices(holder: Any, field: str, lowest: int = 0) -> tuple[int, ...]:
        found = _vector(holder, field)
        if not all(lowest <= index < len(tensors) for index in found):
            raise IndexError(field)
        return found

    operators = []
    for number, operator in enumerate(items(graph, "Operators")):
        operator.CustomOptionsAsNumpy()
        inputs, outputs = indices(operator, "Inputs", ABSENT), indices(operator, "Outputs", ABSENT)
        name = tensors[outputs[0]].name if outputs else f"operator {number}"
        op, is_custom = codes[operator.OpcodeIndex()]
        operators.append(Operator(op, is_custom, name, inputs, outputs, _options(operator)))
    return Subgraph(tensors, operators, indices(graph, "Inputs"), indices(graph, "Outputs"))


def _tensor(tensor: Any, index: int, buffers: list[memoryview | None], offset: int | None) -> Tensor:
    shape, parameters = _vector(tensor, "Shape"), tensor.Quantization()
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    scales = _vector(parameters, "Scale") if parameters else ()
    return Tensor(
        name=text(tensor.Name()) or f"tensor {index}",
        type=_TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower(),
        shape=shape,
        signature=tuple(None if size < 0 else size for size in _vector(tensor, "ShapeSignature") or shape),
        data=buffers[tensor.Buffer()],
        scales=scales,
        zero_points=(_vector(parameters, "ZeroPoint") or (0,)) if parameters else (0,),
        quantized_axis=parameters.QuantizedDimension() if parameters and len(shape) > 1 else 0,
        is_variable=tensor.IsVariable(),
        is_packed=bool(tensor.Sparsity() or (parameters and parameters.DetailsType())),
        arena_offset=offset,
    )


def _vector(table: Any, field: str) -> tuple[Any, ...]:
    values = getattr(table, f"{field}AsNumpy")()
    return tuple(values.tolist()) if isinstance(values, np.ndarray) else ()


def options_reader(operator: Any) -> Any:
    """The generated reader of a generated operator's options, or None if it has none."""
    if operator.BuiltinOptionsType():
        kind, table = _OPTIONS.get(operator.BuiltinOptionsType()), operator.BuiltinOptions()
    else:
        kind, table = _MORE_OPTIONS.get(operator.BuiltinOptions2Type()), operator.BuiltinOptions2()
    if kind in (None, "NONE") or table is None:
        return None
    reader = getattr(import_module(f"ethosu.vela.tflite.{kind}"), str(kind))()
    reader.Init(table.Bytes, table.Pos)
    return reader


def _options(operator: Any) -> defaultdict[str, Any]:
    options: defaultdict[str, Any] = defaultdict(int)
    reader = options_reader(operator)
    members = dict(vars(type(reader))) if reader else {}
    for field, member in members.items():
        if f"{field}AsNumpy" in members:
            options[field] = _vector(reader, field)
        elif callable(member) and member.__code__.co_argcount == 1:
            options[field] = member(reader)
    return options
