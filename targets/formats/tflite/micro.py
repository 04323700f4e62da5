"""TFLite Micro's interpreter, in the worker process."""

import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hilt.passes.base.cache.encoding import digest
from hilt.passes.base.errors import ConfigError
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Array
from hilt.passes.base.worker import run_isolated
from hilt.passes.frontends.tflite.model import Tensor, read_model, tensors_of

from ..reference import Invoke, explaining

NAME = "TFLite Micro"

_DETECTION = "TFLite_Detection_PostProcess"

_interpreters = Lru[Invoke](most_values=256, most_bytes=256 << 20)


def open_interpreter(data: bytes, output_count: int, arena_bytes: int | None = None) -> Invoke:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_bytes or arena_for(tensors_of(data)))
    detections = list(_detections(data))

    def invoke(inputs: list[Array]) -> list[Array]:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        outputs = [np.array(interpreter.get_output(index)) for index in range(output_count)]
        for lists, count in detections:
            for index in lists:
                outputs[index][:, int(outputs[count].flat[0]) :] = 0
        return outputs

    return invoke


def _detections(data: bytes) -> Iterator[tuple[list[int], int]]:
    """The outputs that list detections, with the one that counts them. The kernel leaves the rest unset."""
    if _DETECTION.encode() in data:
        graph = read_model(Path("model.tflite"), data).main
        for *lists, count in (each.outputs for each in graph.operators if each.op == _DETECTION):
            if count in graph.outputs:
                yield [i for i, n in enumerate(graph.outputs) if n in lists], graph.outputs.index(count)


def arena_for(tensors: Sequence[Tensor]) -> int:
    """Room for every tensor at once at 32 bits, a 64-bit scratch copy of the largest, and bookkeeping."""
    sizes = [math.prod(tensor.shape) for tensor in tensors]
    return min(4 * sum(sizes) + 8 * max(sizes) + 1024 * len(sizes) + 2**20, 2**31 - 1)


def run_stateless(data: bytes, inputs: Sequence[Array] | None, count: int, arena_bytes: int) -> list[Array]:
    """Without `inputs`, its kernels only prepare. The interpreter is kept for the next run."""
    if not find_spec("tflite_micro"):
        raise ConfigError(
            f"operators on the CPU run in {NAME}, which is not installed: pip install 'pytest-hilt[tflite]'"
        )
    arrays = None if inputs is None else [np.asarray(each, order="C") for each in inputs]
    outputs: list[Array] = run_isolated(_run, data, arrays, count, arena_bytes, tool=NAME)
    return outputs


def _run(data: bytes, inputs: list[Array] | None, count: int, arena_bytes: int) -> list[Array]:
    with explaining(NAME):
        invoke = _interpreters.get(key := digest(data)) or open_interpreter(data, count, arena_bytes)
        _interpreters.put(key, invoke, 2 * len(data))
        return [] if inputs is None else invoke(inputs)
