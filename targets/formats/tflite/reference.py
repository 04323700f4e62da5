"""The host references of a quantized TFLite model."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import run_isolated
from hilt.passes.frontends.tflite import litert

from ..reference import Invoke, Opener, Reference, explaining
from . import micro


def tflite_reference() -> Reference:
    if find_spec("tflite_micro"):
        return TFLITE_MICRO
    if find_spec("ai_edge_litert"):
        return LITERT
    raise ConfigError(
        "checking a .tflite needs tflite-micro or LiteRT as its reference: pip install 'pytest-hilt[tflite]'"
    )


def _open_litert(data: bytes, output_count: int) -> Invoke:
    return litert.open_interpreter(data)


def last_of_runs(data: bytes, runs: list[list[Array]], count: int) -> list[Array]:
    """In the worker."""
    with explaining(micro.NAME):
        invoke = micro.open_interpreter(data, count)
        return [invoke(inputs) for inputs in runs][-1]


def _interpret(open_model: Opener, name: str, data: bytes, inputs: list[Array], count: int) -> list[Array]:
    with explaining(name):
        return open_model(data, count)(inputs)


def _tflite(
    name: str, package: str, open_model: Opener, allowed_steps: int, caveat: str | None = None
) -> Reference:
    def run(segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        arrays = [np.asarray(array, order="C") for array in inputs]
        count = len(segment.outputs)
        outputs = run_isolated(_interpret, open_model, name, segment.data, arrays, count, tool=name)
        return [output.reshape(port.shape) for port, output in zip(segment.outputs, outputs, strict=True)]

    return Reference(name, run, allowed_steps, caveat, open_model, package)


# Vela multiplies a fully connected layer's scales in float32 and TFLite in float64, which can move a step.
TFLITE_MICRO = _tflite(micro.NAME, "tflite-micro", micro.open_interpreter, allowed_steps=1)
# The largest difference measured from a device that agreed exactly with TFLite Micro; see docs/verdict.md.
LITERT = _tflite(
    litert.NAME,
    "ai-edge-litert",
    _open_litert,
    allowed_steps=9,
    caveat="LiteRT rounds differently from an Ethos-U, so a few steps may or may not be a fault; "
    "install tflite-micro to tell",
)
LITERT_FOR_UINT8 = replace(
    LITERT,
    caveat="LiteRT rounds differently from an Ethos-U, so a few steps may or may not be a fault; "
    "convert the model to int8, which TFLite Micro can run, to tell",
)
