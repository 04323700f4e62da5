"""Small TFLite files, written with LiteRT's object API."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Graph:
    """Tensors are indices. An array among an op's inputs becomes a constant, and None an absent input."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.graph, self.number = schema.SubGraphT(), len(self.model.subgraphs)
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", scale=None, zero_point=0, axis=0, name=None, **fields):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = name or f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        if scale is not None:
            tensor.quantization = parameters = schema.QuantizationParametersT()
            parameters.scale, parameters.quantizedDimension = np.ravel(scale).tolist(), axis
            parameters.zeroPoint = [zero_point] * np.size(scale)
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **fields):
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def constant(self, array, **fields):
        array = np.asarray(array, None if isinstance(array, np.ndarray | np.generic) else np.int32)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        fields = {"shape": array.shape, "dtype": array.dtype, **fields}
        return self.tensor(buffer=len(self.model.buffers) - 1, **fields)

    def op(self, name, *inputs, out=None, options=None, **fields):
        """`options` names the table without its suffix, and `out` is one tensor or a list of them."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operator.inputs = [-1 if x is None else x if type(x) is int else self.constant(x) for x in inputs]
        out = self.tensor() if out is None else out
        operator.outputs = out if isinstance(out, list) else [out]
        if options:
            table = getattr(schema, f"{options}OptionsT")()
            assert fields.keys() <= vars(table).keys()
            vars(table).update(fields)
            if kind := getattr(schema.BuiltinOptions, f"{options}Options", None):
                operator.builtinOptionsType, operator.builtinOptions = kind, table
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
                operator.builtinOptions2 = table
        self.graph.operators.append(operator)
        return out

    def returns(self, *outputs):
        self.graph.outputs = list(outputs)
        return self

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "m.tflite").write_bytes(builder.Output())
        return folder / "m.tflite"


def quantized_network(rng):
    """An int8 model on [1, 8, 8, 4], with most kinds of option and parameter that Vela takes."""
    g = Graph()

    def op(name, *inputs, shape, **fields):
        return g.op(name, *inputs, out=g.tensor(shape, "int8", 0.05), **fields)

    def weights(*shape):
        return g.constant(rng.integers(-127, 128, shape, np.int8), scale=2**-9)

    def bias():
        return g.constant(rng.integers(-99, 99, 4, np.int32), scale=0.05 * 2**-9)

    large, small = (1, 8, 8, 4), (1, 4, 4, 4)
    ones, twos = {"strideH": 1, "strideW": 1}, {"strideH": 2, "strideW": 2}
    pool = {"options": "Pool2D", "filterHeight": 2, "filterWidth": 2}
    x = g.input(large, "int8", 0.05)
    x = op("CONV_2D", x, weights(4, 3, 3, 4), bias(), shape=large, options="Conv2D", **ones)
    x = op("MAX_POOL_2D", x, shape=small, **pool, **twos)
    x = op(
        "TRANSPOSE_CONV", large, weights(4, 3, 3, 4), x, bias(), shape=large, options="TransposeConv", **twos
    )
    depthwise = {"options": "DepthwiseConv2D", "depthMultiplier": 1}
    x = op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 4), bias(), shape=large, **depthwise, **ones)
    x = op("AVERAGE_POOL_2D", x, shape=small, **pool, **twos)
    x = op("RESIZE_NEAREST_NEIGHBOR", x, [8, 8], shape=large, options="ResizeNearestNeighbor")
    x = op(
        "STRIDED_SLICE", x, [0, 1, 1, 0], [1, 7, 7, 4], [1] * 4, shape=(1, 6, 6, 4), options="StridedSlice"
    )
    x = op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]], shape=large)
    halves = [g.tensor((1, 8, 8, 2), "int8", 0.05) for _ in range(2)]
    g.op("SPLIT", np.int32(3), x, out=halves, options="Split", numSplits=2)
    x = op("CONCATENATION", *halves[::-1], shape=large, options="Concatenation", axis=3)
    x = op("MEAN", x, [1, 2], shape=(1, 1, 1, 4), options="Reducer", keepDims=True)
    x = op("RESHAPE", x, [1, 4], shape=(1, 4))
    return g.returns(op("FULLY_CONNECTED", x, weights(4, 4), bias(), shape=(1, 4), options="FullyConnected"))
