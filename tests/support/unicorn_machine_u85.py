"""In place of a model of the Ethos-U85: the one job whose result is published."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from hilt.targets.ethosu.model.memory import Access
from hilt.targets.ethosu.payload import StreamError, parse_payload
from hilt.targets.ethosu.tflite_file import read_main_subgraph

VECTOR = "kws_cnn_small-u85-256-alif"


def replay_golden_vector(stream, memory):
    """Writes the expected output only if the stream, the constants and the input are the vector's."""
    if not os.environ.get("HILT_TEST_DATA"):
        raise StreamError("the stand-in has no U85 model, and without HILT_TEST_DATA no vector to replay")
    its_stream, reads, (offset, expected) = _vector(Path(os.environ["HILT_TEST_DATA"], "golden", VECTOR))
    if stream != its_stream:
        raise StreamError(f"the stand-in has no U85 model, and this is not the stream of {VECTOR}")
    for part, (region, start, data) in reads.items():
        if memory.read(Access(region, start, (len(data),))).tobytes() != data:
            raise StreamError(f"the stand-in has no U85 model, and memory lacks the {part} of {VECTOR}")
    memory.write(Access(1, offset, (len(expected),)), np.frombuffer(expected, np.uint8))


@cache
def _vector(folder):
    graph = read_main_subgraph((folder / "model.tflite").read_bytes())
    (operator,) = graph.operators
    payload, constants = (graph.tensors[index].data for index in operator.inputs[:2])
    source, result = (graph.tensors[index].offset for index in (*graph.inputs, *graph.outputs))
    reads = {"constants": (0, 0, constants), "input": (1, source, (folder / "input.bin").read_bytes())}
    return parse_payload(payload).stream, reads, (result, (folder / "expected.bin").read_bytes())
