"""Narrowing a TFLite file to some of its operators. All else stays as its converter wrote it."""

import struct
from collections.abc import Sequence
from typing import Any

from ethosu.vela.tflite.Model import Model

# Places in the vtables of SubGraph and Model.
_INPUTS, _OUTPUTS, _OPERATORS = 6, 8, 10
_SIGNATURE_DEFS = 18


def keep_part(data: bytes, inputs: Sequence[int], outputs: Sequence[int], operators: Sequence[int]) -> bytes:
    """The main subgraph with these tensors at its ends, and only these operators."""
    root, edited = Model.GetRootAs(data, 0), bytearray(data)
    graph = root.Subgraphs(0)
    for slot, tensors in ((_INPUTS, inputs), (_OUTPUTS, outputs)):
        if field := graph._tab.Offset(slot):  # the new vector may be longer, so it goes at the end
            edited += bytes(-len(edited) % 4)
            struct.pack_into("<I", edited, graph._tab.Pos + field, len(edited) - graph._tab.Pos - field)
            edited += struct.pack(f"<{len(tensors) + 1}i", len(tensors), *tensors)
    start = graph._tab.Vector(graph._tab.Offset(_OPERATORS))
    offsets = [graph.Operators(number)._tab.Pos - start - 4 * place for place, number in enumerate(operators)]
    _overwrite(edited, graph, _OPERATORS, offsets)
    _overwrite(edited, root, _SIGNATURE_DEFS, [])  # they name the tensors that were cut off
    return bytes(edited)


def _overwrite(data: bytearray, table: Any, slot: int, words: list[int]) -> None:
    if field := table._tab.Offset(slot):
        struct.pack_into(f"<{len(words) + 1}i", data, table._tab.Vector(field) - 4, len(words), *words)
