"""A float model's own outputs, from LiteRT's reference kernels."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array
from hilt.passes.base.worker import run_isolated

from ..files import first_line

NAME = "LiteRT's reference kernels"

Operand = tuple[int, int, int]
"""The numbers of a subgraph, of an operator in it, and of an input of that."""


def run(name: str, data: bytes, inputs: Sequence[Array], hybrid: Sequence[Operand]) -> list[Array]:
    if not find_spec("ai_edge_litert"):
        raise ConfigError(f"checking {name} needs LiteRT as its reference: pip install 'pytest-hilt[tflite]'")
    return run_isolated(_run, name, data, list(inputs), hybrid, tool=NAME)


def open_interpreter(data: bytes) -> Callable[[list[Array]], list[Array]]:
    """A function that runs the model, and keeps its state from one call to the next."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    prepare = cache(interpreter.allocate_tensors)  # only once, as it may reset the state

    def invoke(inputs: list[Array]) -> list[Array]:
        feeds = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for details, array in feeds:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        prepare()
        for details, array in feeds:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(out["index"])) for out in interpreter.get_output_details()]

    return invoke


def _run(name: str, data: bytes, inputs: list[Array], hybrid: Sequence[Operand]) -> list[Array]:
    try:
        return open_interpreter(_dequantizing(data, hybrid) if hybrid else data)(inputs)
    except ImportError as error:
        raise ConfigError(f"LiteRT does not load ({error}); reinstall 'pytest-hilt[tflite]'") from None
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{NAME} cannot run {name} on these inputs ({first_line(error)}); check their shapes and values"
        ) from None


def _dequantizing(data: bytes, hybrid: Sequence[Operand]) -> bytes:
    """The model with a DEQUANTIZE ahead of each quantized weight.

    LiteRT's hybrid kernels quantize activations on the fly. That noise would hide a fault in the lowering.
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for buffer in model.buffers:
        if buffer.size:  # it lies behind the flatbuffer
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    model.operatorCodes.append(code)
    added: list[tuple[Any, Any]] = []
    for graph_number, number, place in hybrid:
        graph = model.subgraphs[graph_number]
        reader, operator = graph.operators[number], schema.OperatorT()
        reader.inputs = list(reader.inputs)
        real = copy.copy(graph.tensors[reader.inputs[place]])
        real.type, real.buffer, real.quantization = schema.TensorType.FLOAT32, 0, None
        operator.opcodeIndex = len(model.operatorCodes) - 1
        operator.inputs, operator.outputs = [reader.inputs[place]], [len(graph.tensors)]
        reader.inputs[place] = len(graph.tensors)
        graph.tensors.append(real)
        added.append((graph, operator))
    for graph, operator in added:
        graph.operators.insert(0, operator)
    builder = flatbuffers.Builder(len(data))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
