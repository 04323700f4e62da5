"""In place of a model of the Ethos-U85: jobs whose results come from elsewhere. No U85 stream is executed.

One job is published with its result. With `-p stand_ins.unicorn_machine_u85`, pytest also leaves each program
that it compiles for a U85 in the folder HILT_U85_PROGRAMS. The stand-in then looks a job up by the stream
that reached the NPU, checks its constants, and computes the program on the inputs in the device's memory.
"""

import hashlib
import os
import pickle
from functools import cache
from pathlib import Path

import numpy as np

from hilt.passes.frontends.tflite.model import read_model
from hilt.targets.ethosu.model.memory import Access
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import StreamError, parse_payload
from hilt.targets.formats.tosa.reference import run_tosa
from support.targets import model_of

VECTOR = "kws_cnn_small-u85-256-alif"
PROGRAMS = "HILT_U85_PROGRAMS"


def pytest_configure():
    from hilt.targets.ethosu import engine

    def recording(program, *arguments, compile_segment=engine.compile_segment):
        compiled = compile_segment(program, *arguments)
        _file_of(parse_payload(compiled.payload).stream).write_bytes(pickle.dumps((program, compiled)))
        return compiled

    engine.compile_segment = recording


def answer_job(stream, memory):
    if PROGRAMS in os.environ and _file_of(stream).exists():
        _compute(*pickle.loads(_file_of(stream).read_bytes()), memory)
    else:
        _replay_golden_vector(stream, memory)


def _file_of(stream):
    return Path(os.environ[PROGRAMS], hashlib.sha256(stream).hexdigest())


def _read(memory, region, offset, size):
    return memory.read(Access(region, offset, (size,))).tobytes() if size else b""


def _write(memory, offset, data):
    memory.write(Access(1, offset, (len(data),)), np.frombuffer(data, np.uint8))


def _compute(program, compiled, memory):
    if _read(memory, 0, 0, len(compiled.constants)) != compiled.constants or compiled.variables:
        raise StreamError("memory lacks the program's constants, or the program has state")
    inputs = [
        np.frombuffer(_read(memory, 1, slot.offset, slot.size), port.device_dtype).reshape(port.shape)
        if slot
        else np.zeros(port.shape, port.device_dtype)
        for port, slot in zip(program.inputs, compiled.inputs, strict=True)
    ]
    if program.format == "tosa":
        outputs = run_tosa(program, inputs)
    else:
        outputs = model_of(Npu("u65", 256)).run(program, inputs).outputs
    for slot, output in zip(compiled.outputs, outputs, strict=True):
        _write(memory, slot.offset, output.tobytes())


def _replay_golden_vector(stream, memory):
    """Writes the expected output only if the stream, the constants and the input are the vector's."""
    if not os.environ.get("HILT_TEST_DATA"):
        raise StreamError("the stand-in has no U85 model, and without HILT_TEST_DATA no vector to replay")
    its_stream, reads, (offset, expected) = _vector(Path(os.environ["HILT_TEST_DATA"], "golden", VECTOR))
    if stream != its_stream:
        raise StreamError(f"the stand-in has no U85 model, and this is not the stream of {VECTOR}")
    for part, (region, start, data) in reads.items():
        if _read(memory, region, start, len(data)) != data:
            raise StreamError(f"the stand-in has no U85 model, and memory lacks the {part} of {VECTOR}")
    _write(memory, offset, expected)


@cache
def _vector(folder):
    graph = read_model(path := folder / "model.tflite", path.read_bytes()).main
    (operator,) = graph.operators
    payload, constants = (bytes(graph.tensors[index].data) for index in operator.inputs[:2])
    source, result = (graph.tensors[index].arena_offset for index in (*graph.inputs, *graph.outputs))
    reads = {"constants": (0, 0, constants), "input": (1, source, (folder / "input.bin").read_bytes())}
    return parse_payload(payload).stream, reads, (result, (folder / "expected.bin").read_bytes())
