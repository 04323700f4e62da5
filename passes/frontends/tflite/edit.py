"""Narrowing a TFLite file to some of its subgraphs or operators. All else stays as its converter wrote it."""

import struct
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import flatbuffers
import numpy as np
from ethosu.vela.tflite.Model import Model

from ..flatbuffer import items
from .model import MEMORY_PLAN, PLAN_HEADER_WORDS, names_subgraphs, options_reader

# Places in the vtables of SubGraph, Model, Operator and Buffer.
_INPUTS, _OUTPUTS, _OPERATORS = 6, 8, 10
_SUBGRAPHS, _SIGNATURE_DEFS = 8, 18
_BUILTIN_OPTIONS, _BUILTIN_OPTIONS_2 = 12, 28
_DATA = 4


def keep_part(data: bytes, inputs: Sequence[int], outputs: Sequence[int], operators: Sequence[int]) -> bytes:
    """The main subgraph with these tensors at its ends, and only these operators."""
    root, edited = Model.GetRootAs(data, 0), bytearray(data)
    graph = root.Subgraphs(0)
    for slot, tensors in ((_INPUTS, inputs), (_OUTPUTS, outputs)):
        _append(edited, graph, slot, struct.pack(f"<{len(tensors) + 1}i", len(tensors), *tensors))
    _keep_tables(edited, graph, _OPERATORS, [graph.Operators(number) for number in operators])
    _overwrite(edited, root, _SIGNATURE_DEFS, [])  # they name the tensors that were cut off
    return bytes(edited)


def keep_subgraphs(data: bytes, numbers: Sequence[int]) -> bytes:
    """Only these subgraphs, in this order, so that the first is the main one. They must call no others."""
    root, edited = Model.GetRootAs(data, 0), bytearray(data)
    graphs = [root.Subgraphs(number) for number in numbers]
    places = {number: place for place, number in enumerate(numbers)}
    for operator in (each for graph in graphs for each in items(graph, "Operators")):
        reader = options_reader(operator)
        if reader and any(map(names_subgraphs, dir(reader))):
            slot = _BUILTIN_OPTIONS if operator.BuiltinOptionsType() else _BUILTIN_OPTIONS_2
            options = _renumbered(reader, places)
            _append(edited, operator, slot, options, start=struct.unpack_from("<I", options)[0])
    for entry in items(root, "Metadata"):
        if entry.Name() == MEMORY_PLAN:
            buffer = root.Buffers(entry.Buffer())
            plan = _plan_of(root, buffer.DataAsNumpy().view("<i4"), numbers)
            _append(edited, buffer, _DATA, struct.pack(f"<{len(plan) + 1}i", 4 * len(plan), *plan))
    _keep_tables(edited, root, _SUBGRAPHS, graphs)
    _overwrite(edited, root, _SIGNATURE_DEFS, [])  # they hold the old numbers
    return bytes(edited)


def _renumbered(reader: Any, places: Mapping[int, int]) -> bytes:
    """The options as a flatbuffer of their own. A number that is 0 is not stored, so none is overwritten."""
    module, builder = import_module(type(reader).__module__), flatbuffers.Builder()
    fields = {}
    for name in (name for name in dir(reader) if hasattr(module, f"Add{name}")):
        if not hasattr(reader, f"{name}AsNumpy"):
            value = getattr(reader, name)()
            value = places[value] if names_subgraphs(name) else value
            fields[name] = builder.CreateString(value) if isinstance(value, bytes) else value or 0
        elif isinstance(vector := getattr(reader, f"{name}AsNumpy")(), np.ndarray):
            vector = np.array([places[n] for n in vector], vector.dtype) if names_subgraphs(name) else vector
            fields[name] = builder.CreateNumpyVector(vector)
    module.Start(builder)
    for name, value in fields.items():
        getattr(module, f"Add{name}")(builder, value)
    builder.Finish(module.End(builder))
    return bytes(builder.Output())


def _plan_of(root: Any, words: Any, numbers: Sequence[int]) -> list[int]:
    ends = np.cumsum([graph.TensorsLength() for graph in items(root, "Subgraphs")])
    by_subgraph = np.split(words[PLAN_HEADER_WORDS:], ends)
    offsets = [int(offset) for number in numbers for offset in by_subgraph[number]]
    return [int(words[0]), len(numbers), len(offsets), *offsets]


def _keep_tables(data: bytearray, table: Any, slot: int, kept: Sequence[Any]) -> None:
    start = table._tab.Vector(table._tab.Offset(slot))
    _overwrite(data, table, slot, [each._tab.Pos - start - 4 * place for place, each in enumerate(kept)])


def _append(data: bytearray, table: Any, slot: int, new: bytes, start: int = 0) -> None:
    """Point a field at `new[start:]`, which goes at the end, since it may be longer than what it replaces."""
    if field := table._tab.Offset(slot):
        data += bytes(-len(data) % 8)
        struct.pack_into("<I", data, table._tab.Pos + field, len(data) + start - table._tab.Pos - field)
        data += new


def _overwrite(data: bytearray, table: Any, slot: int, words: list[int]) -> None:
    if field := table._tab.Offset(slot):
        struct.pack_into(f"<{len(words) + 1}i", data, table._tab.Vector(field) - 4, len(words), *words)
