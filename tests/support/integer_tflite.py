"""Small quantized TFLite models, for what TOSA cannot say or cannot judge."""

import flatbuffers
import numpy as np
import pytest


class Builder:
    def __init__(self):
        self.schema = s = pytest.importorskip(
            "ai_edge_litert.schema_py_generated", reason="needs the tflite extra"
        )
        self.model, self.graph = s.ModelT(), s.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [s.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []

    def tensor(self, shape, dtype, scale=None, zero_point=0, data=None, variable=False):
        tensor = self.schema.TensorT()
        tensor.name, tensor.shape, tensor.isVariable = f"t{len(self.graph.tensors)}", list(shape), variable
        tensor.type = getattr(self.schema.TensorType, dtype.upper())
        if scale:
            tensor.quantization = self.schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [zero_point]
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(self.schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.astype(dtype).tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def op(self, name, inputs, outputs, options=None, **fields):
        code, operator = self.schema.OperatorCodeT(), self.schema.OperatorT()
        code.builtinCode = getattr(self.schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs, operator.outputs = (
            len(self.model.operatorCodes),
            inputs,
            outputs,
        )
        if options:
            operator.builtinOptionsType = getattr(self.schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(self.schema, f"{options}T")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator

    def save(self, path, inputs, outputs):
        self.graph.inputs, self.graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def activation(path, op, scale, shape):
    """An int16 TANH or LOGISTIC."""
    b = Builder()
    x, y = b.tensor(shape, "int16", scale), b.tensor(shape, "int16", 2**-15)
    b.op(op, [x], [y])
    return b.save(path, [x], [y])


def lstm(path, seed=0, batch=1, steps=3, time_major=False, cell_scale=2**-12, cell_clip=10.0, gain=1.0):
    """An int8 LSTM from 7 features to 20 cells. `gain` scales what the input adds to the gates."""
    b, rng = Builder(), np.random.default_rng(seed)
    features, cells, input_scale, hidden = 7, 20, 0.02, (0.0071, -9)
    outer = (steps, batch) if time_major else (batch, steps)
    x, y = b.tensor((*outer, features), "int8", input_scale, 5), b.tensor((*outer, cells), "int8", *hidden)

    def constant(shape, dtype, scale, most):
        return b.tensor(shape, dtype, scale, data=rng.integers(-most, most + 1, shape))

    scales = gain * rng.uniform(0.004, 0.008, 4)
    weights = [constant((cells, features), "int8", scale, 127) for scale in scales]
    weights += [constant((cells, cells), "int8", scale, 127) for scale in rng.uniform(0.003, 0.006, 4)]
    biases = [constant((cells,), "int32", scale * input_scale, 9000) for scale in scales]
    state = [
        b.tensor((batch, cells), "int8", *hidden, variable=True),
        b.tensor((batch, cells), "int16", cell_scale, variable=True),
    ]
    operator = b.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights, -1, -1, -1, *biases, -1, -1, *state, -1, -1, -1, -1],
        [y],
        "UnidirectionalSequenceLSTMOptions",
        fusedActivationFunction=b.schema.ActivationFunctionType.TANH,
        cellClip=cell_clip,
        timeMajor=time_major,
    )
    operator.intermediates = [*(b.tensor([0], "float32") for _ in range(4)), b.tensor([0], "int8", *hidden)]
    return b.save(path, [x], [y])


def running_sum(path):
    """Adds each input to a resource variable."""
    b = Builder()
    handle = b.tensor([], "resource")
    x, before, after = (b.tensor((1, 6), "int8", 0.1) for _ in range(3))
    b.op("VAR_HANDLE", [], [handle], "VarHandleOptions", container="", sharedName="total")
    b.op("READ_VARIABLE", [handle], [before])
    b.op("ADD", [x, before], [after], "AddOptions")
    b.op("ASSIGN_VARIABLE", [handle, after], [])
    return b.save(path, [x], [after])


def padded_average(path, dtype, kernel, shape):
    b = Builder()
    x, y = (b.tensor(shape, dtype, 0.1, -7 if dtype == "int8" else 0) for _ in range(2))
    size = {"filterHeight": kernel[0], "filterWidth": kernel[1], "strideH": 1, "strideW": 1}
    b.op("AVERAGE_POOL_2D", [x], [y], "Pool2DOptions", padding=b.schema.Padding.SAME, **size)
    return b.save(path, [x], [y])
