"""A float graph for a host that has NumPy but no ONNX: an .npz of the constants and a JSON description."""

import io
import json
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from hilt.passes.graph.helpers import (
    attribute,
    constant_of,
    dtype_of,
    integers_of,
    op_name,
    operands,
    schema_of,
    shape_of,
)
from hilt.passes.graph.primitives import REDUCTIONS
from hilt.passes.graph.provenance import source_of

VERSION = 1

_LISTS: dict[str, dict[int, str]] = {
    **{op: {1: "axes"} for op in REDUCTIONS},
    "Pad": {1: "pads"},
    "Reshape": {1: "sizes"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Tile": {1: "repeats"},
}
"""By position, the inputs that PyTorch wants as numbers and not as tensors."""


def describe(data: bytes) -> bytes:
    graph = ir.from_proto(onnx.load_from_string(data)).graph
    numbers = count()
    names: dict[ir.Value, str] = defaultdict(lambda: f"v{next(numbers)}")
    nodes = [_node(node, names) for node in graph]
    inputs = [names[value] for value in graph.inputs]
    outputs = {names[value] for value in graph.outputs}

    last_reader = {name: node for node in nodes for name in node["inputs"] if name and name not in outputs}
    for name, node in last_reader.items():
        node["frees"].append(name)
    constants: dict[str, Any] = {
        name: array for value, name in names.items() if (array := constant_of(value)) is not None
    }
    description = {
        "version": VERSION,
        "inputs": inputs,
        "outputs": [(names[value], dtype_of(value).name) for value in graph.outputs],
        "constants": list(constants),
        "nodes": nodes,
    }
    archive = io.BytesIO()
    np.savez(archive, graph=np.frombuffer(json.dumps(description).encode(), np.uint8), **constants)
    return archive.getvalue()


def _node(node: ir.Node, names: dict[ir.Value, str]) -> dict[str, Any]:
    op, result = op_name(node), node.outputs[0]
    schema, lists = schema_of(op), _LISTS.get(op, {})
    return {
        **{name: attribute(node, name) for name in (schema.attributes if schema else node.attributes)},
        **{name: integers_of(operands(node)[position]) for position, name in lists.items()},
        "op": op,
        "name": source_of(node)[0],
        "inputs": [x and names[x] for position, x in enumerate(node.inputs) if position not in lists],
        "output": names[result],
        "shape": shape_of(result),
        "dtype": dtype_of(result).name,
        "frees": [],
    }
