"""Reading and checking the folders that `save` writes."""

import json

import numpy as np
import pytest

from hilt.harness import connect


def saved(folder, target, model, *inputs, lab=None, **options):
    """The path that `save` returns. The inputs calibrate, unless the options say otherwise."""
    with connect(target, lab=lab) as opened:
        return opened.deploy(model, *inputs, **{"calibration": [inputs], **options}).save(folder)


def manifest_in(folder):
    return json.loads((folder / "manifest.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def vector(folder, role):
    """The arrays of the "inputs" or the "outputs"."""
    ports = manifest_in(folder)[role]
    return [np.fromfile(folder / port["file"], port["dtype"]).reshape(port["shape"]) for port in ports]


def by_litert(path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated", reason="needs the tflite extra")
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def ports_by_litert(path):
    """For the inputs and for the outputs: each one's name, shape, scale and zero point."""
    (graph,) = by_litert(path).subgraphs

    def port(tensor):
        grid = tensor.quantization
        numbers = (*grid.scale, *grid.zeroPoint) if grid else (None, None)
        return tensor.name.decode(), tuple(tensor.shape), *numbers

    return [[port(graph.tensors[index]) for index in ends] for ends in (graph.inputs, graph.outputs)]
