"""TOSA flatbuffers, which are deployed without lowering."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

# Generated from an older schema, but TOSA 1.0 keeps every field that is read here in its place.
from ethosu.vela.tosa.TosaGraph import TosaGraph
from flatbuffers.number_types import Int32Flags

from hilt.passes.base.errors import ConfigError, InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import Port, Segment
from hilt.passes.base.worker import run_isolated

from ..flatbuffer import items, reading, text
from ..source import InputSpec, Outputs, ProgramSource, output_positions

_TYPE_NAMES = (
    "unknown", "bool", "int4", "int8", "int16", "int32", "int48", "float32", "float16", "bfloat16", "shape",
    "fp8e4m3", "fp8e5m2",
)  # fmt: skip
"""The DType enumeration of TOSA 1.0."""

_PORT_TYPES = {name: np.dtype(name) for name in ("bool", "int8", "int16", "int32", "float32", "float16")}
_PORT_TYPES["int48"] = np.dtype(np.int64)


def open_tosa(path: Path, data: bytes, outputs: Outputs | None = None) -> ProgramSource:
    whole = _read(path, data)
    if not outputs:
        return whole
    names = [port.name for port in whole.segment.outputs]
    kept = [names[position] for position in output_positions(outputs, names)]
    segment = _read(path, run_isolated(_keeping, data, kept, tool="the TOSA serializer")).segment
    positions = {port.name: port.position for port in whole.segment.inputs}
    inputs = tuple(replace(port, position=positions[port.name]) for port in segment.inputs)
    return replace(whole, segment=replace(segment, inputs=inputs))


def _keeping(data: bytes, outputs: list[str]) -> bytes:
    """In the worker."""
    from .file import TosaFile

    file, needed, operators = TosaFile(data), set(outputs), []
    for operator in reversed(file.operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            operators.append(operator)
    if any(operator.op in ("COND_IF", "WHILE_LOOP") for operator in operators):
        raise ConfigError("hilt cannot drop outputs of a .tosa with control flow; leave out `outputs`")
    return file.write(operators[::-1], [name for name in file.inputs if name in needed], outputs)


def _read(path: Path, data: bytes) -> ProgramSource:
    with reading(path, data) as buffer:
        graph = TosaGraph.GetRootAs(buffer, 0)
        version = _version(graph.Version()._tab)
    if version[:2] != (1, 0):
        raise InputError(
            f"{path} is TOSA {'.'.join(map(str, version))} and hilt reads TOSA 1.0; serialize it for 1.0"
        )
    with reading(path, data):
        blocks = [block for region in items(graph, "Regions") for block in items(region, "Blocks")]
        for region in items(graph, "Regions"):
            region.Name()
        for block in blocks:
            _read_through(block)
        main = next((block for block in blocks if block.Name() == b"main"), blocks[0])
        tensors = {tensor.Name(): tensor for tensor in items(main, "Tensors")}
        inputs, outputs = (
            tuple(_port(tensors[name], position, role) for position, name in enumerate(items(main, field)))
            for role, field in (("input", "Inputs"), ("output", "Outputs"))
        )
    specs = tuple(InputSpec(port.name, port.dtype, port.shape) for port in inputs)
    return ProgramSource(path.stem, specs, Segment("tosa", data, inputs, outputs))


def _version(table: Any) -> tuple[int, ...]:
    """Read by slot, because a field that equals its default is left out, and the defaults have changed."""
    return tuple(max(0, table.GetSlot(slot, -1, Int32Flags)) for slot in (4, 6, 8))


def _read_through(block: Any) -> None:
    """Touch what native tools will read, so that a truncated file stops here."""
    block.Name()
    for tensor in items(block, "Tensors"):
        tensor.Name()
        tensor.ShapeAsNumpy()
        tensor.DataAsNumpy()
    for table in (block, *items(block, "Operators")):
        items(table, "Inputs")
        items(table, "Outputs")


def _port(tensor: Any, position: int, role: str) -> Port:
    name, shape, type_name = text(tensor.Name()), tuple(items(tensor, "Shape")), _TYPE_NAMES[tensor.Type()]
    if type_name not in _PORT_TYPES:
        reason = f"it is {type_name}; inputs and outputs can be {', '.join(_PORT_TYPES)}"
        raise UnsupportedModel("hilt", [Refusal(role, name, reason)])
    if min(shape, default=0) < 0:
        raise UnsupportedModel("hilt", [Refusal(role, name, "its shape is dynamic; fix it when exporting")])
    return Port(name, position, shape, _PORT_TYPES[type_name], _PORT_TYPES[type_name])
