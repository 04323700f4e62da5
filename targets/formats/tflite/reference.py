"""The exact host reference of a deployed program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import ConfigError, InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.program import WHOLE_GRAPH, Array, Segment
from hilt.passes.base.worker import run_isolated, with_log
from hilt.passes.frontends.tflite import litert

from ..tosa import reference as tosa_reference

litert.isolate_with(partial(run_isolated, tool=litert.NAME))

Invoke = Callable[[list[Array]], list[Array]]
Opener = Callable[[bytes, int], Invoke]


@dataclass(frozen=True)
class Reference:
    name: str
    run: Callable[[Segment, Sequence[Array]], list[Array]]
    allowed_steps: int
    """By default, how far a correct device's quantized values may be from this reference's."""

    caveat: str | None = None
    """For a reference that is not exact: what to keep in mind when a device differs from it."""

    open: Opener | None = None
    """In the worker: makes an interpreter that keeps the model's state, as `run` does not."""

    package: str | None = None
    """What computes it, if its outputs may be cached."""

    def run_cached(self, segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        if self.package is None:
            return self.run(segment, inputs)
        step = Step(self.name, [self.package])
        return list(cached(step, lambda: (segment, inputs), lambda: self.run(segment, inputs)))


def reference_for(segment: Segment, model_name: str) -> Reference:
    if segment.format == "vela":
        raise ConfigError(
            f"{model_name} is already compiled by Vela, so no host reference can run it and there is nothing "
            "to check against; give expected outputs, check the .tflite that it was compiled from, "
            "or use `run`"
        )
    if segment.format == "tosa":
        return TOSA
    if segment.format == "onnx":
        return ONNX_RUNTIME
    if not _computes_in_uint8(segment):
        return tflite_reference()
    if not find_spec("ai_edge_litert"):
        raise ConfigError(
            f"checking the uint8 model {model_name} needs LiteRT: pip install 'pytest-hilt[tflite]'"
        )
    return LITERT_FOR_UINT8


def _computes_in_uint8(segment: Segment) -> bool:
    """As models from TensorFlow 1 do. TFLite Micro has no kernels for that."""
    from ethosu.vela.tflite.TensorType import TensorType

    if all(port.device_dtype != np.uint8 for port in segment.inputs + segment.outputs):
        return False
    return all(tensor.Type() not in (TensorType.INT8, TensorType.INT16) for tensor in _tensors(segment.data))


def tflite_reference() -> Reference:
    if find_spec("tflite_micro"):
        return TFLITE_MICRO
    if find_spec("ai_edge_litert"):
        return LITERT
    raise ConfigError(
        "checking a .tflite needs tflite-micro or LiteRT as its reference: pip install 'pytest-hilt[tflite]'"
    )


def has_state(segment: Segment) -> bool:
    return segment.format in ("tflite", "vela") and any(
        tensor.IsVariable() for tensor in _tensors(segment.data)
    )


def _open_tflite_micro(data: bytes, output_count: int) -> Invoke:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=_arena_bytes(data))

    def invoke(inputs: list[Array]) -> list[Array]:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(index)) for index in range(output_count)]

    return invoke


def _arena_bytes(data: bytes) -> int:
    """Room for every tensor at once at 32 bits, a 64-bit scratch copy of the largest, and bookkeeping."""
    tensors = _tensors(data)
    sizes = [int(np.prod(tensor.ShapeAsNumpy(), dtype=np.int64)) for tensor in tensors]
    return min(4 * sum(sizes) + 8 * max(sizes) + 1024 * len(sizes) + 2**20, 2**31 - 1)


def _open_litert(data: bytes, output_count: int) -> Invoke:
    return litert.open_interpreter(data)


def _tensors(data: bytes) -> list[Any]:
    from ethosu.vela.tflite.Model import Model

    model = Model.GetRootAs(data)
    graphs = [model.Subgraphs(index) for index in range(model.SubgraphsLength())]
    return [graph.Tensors(index) for graph in graphs for index in range(graph.TensorsLength())]


def _interpret(open_model: Opener, name: str, data: bytes, inputs: list[Array], count: int) -> list[Array]:
    with explaining(name):
        return open_model(data, count)(inputs)


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """In the worker: says why the interpreter `name` failed."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"{name} does not load ({error}); reinstall 'pytest-hilt[tflite]'") from None
    except (RuntimeError, ValueError) as error:
        raise ToolError(with_log(f"{name} could not run this model ({error})")) from None


def _tflite(
    name: str, package: str, open_model: Opener, allowed_steps: int, caveat: str | None = None
) -> Reference:
    def run(segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        arrays = [np.asarray(array, order="C") for array in inputs]
        count = len(segment.outputs)
        outputs = run_isolated(_interpret, open_model, name, segment.data, arrays, count, tool=name)
        return [output.reshape(port.shape) for port, output in zip(segment.outputs, outputs, strict=True)]

    return Reference(name, run, allowed_steps, caveat, open_model, package)


def _run_onnx(segment: Segment, inputs: Sequence[Array]) -> list[Array]:
    from hilt.passes.graph.host import open_session  # first, as it sets up ONNX Runtime's import

    # isort: split
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    try:
        session = open_session(segment.data)
        return list(session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)}))
    except errors.NotImplemented as error:
        reason = f"ONNX Runtime's CPU provider, the reference, lacks a kernel: {error}"
        raise UnsupportedModel("hilt", [Refusal(WHOLE_GRAPH, "the whole model", reason)]) from None
    except errors.InvalidArgument as error:
        raise InputError(f"ONNX Runtime rejects these inputs: {error}") from None
    except (errors.Fail, errors.InvalidGraph, errors.RuntimeException) as error:
        raise ToolError(f"ONNX Runtime could not run the lowered graph: {error}") from None


ONNX_RUNTIME = Reference("the lowered graph on ONNX Runtime's CPU provider", _run_onnx, allowed_steps=0)
TOSA = Reference(tosa_reference.TOOL, tosa_reference.run_tosa, allowed_steps=0, package="tosa-tools")
# Vela multiplies a fully connected layer's scales in float32 and TFLite in float64, which can move a step.
TFLITE_MICRO = _tflite("TFLite Micro", "tflite-micro", _open_tflite_micro, allowed_steps=1)
# The largest difference measured from a device that agreed exactly with TFLite Micro; see docs/usage.md.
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
