"""Seeded random graphs of the supported ops.

Each node is run as it is added, which gives its shape, and drops it if ONNX Runtime finds it invalid or its
values leave the range in which float32 results can be compared.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from hilt.passes.graph.helpers import OPSET
from support.graphs import run

MOST_VALUES = 6000


class Unusable(Exception):
    pass


@dataclass(frozen=True)
class Value:
    name: str
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim


def _model(nodes, inputs, outputs, constants):
    def declared(value):
        return helper.make_tensor_value_info(
            value.name, helper.np_dtype_to_tensor_dtype(value.array.dtype), value.shape
        )

    outputs = [declared(v) if isinstance(v, Value) else onnx.ValueInfoProto(name=v) for v in outputs]
    graph = helper.make_graph(nodes, "random", [declared(value) for value in inputs], outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=11)


class Graph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.floats = [], [], [], []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def axis(self, x):
        return self.number(-x.rank, x.rank - 1)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def input(self, array):
        self.inputs.append(Value(f"x{len(self.inputs)}", np.asarray(array)))
        return self.inputs[-1]

    def partner(self, x):
        """Something that broadcasts to `x`: an earlier tensor, a new input or a constant."""
        earlier = [
            v
            for v in self.floats
            if v.rank <= x.rank
            and all(a in (1, b) for a, b in zip(v.shape[::-1], x.shape[::-1], strict=False))
        ]
        shape = [self.pick(size, size, 1) for size in x.shape[self.number(0, x.rank) :]]
        return self.pick(
            lambda: self.pick(*earlier, x),
            lambda: self.input(self.normal(*shape)),
            lambda: self.normal(*shape),
        )()

    def __call__(self, op, *operands, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        names, constants = [], []
        for index, operand in enumerate(operands):
            names.append("" if operand is None else getattr(operand, "name", f"{name}.{index}"))
            if operand is not None and not isinstance(operand, Value):
                array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
                constants.append(numpy_helper.from_array(array, names[-1]))
        node = helper.make_node(op, names, [name], name, **attributes)
        variables = list({v.name: v for v in operands if isinstance(v, Value)}.values())
        try:
            [result] = run(_model([node], variables, [name], constants), [v.array for v in variables])
        except (Fail, InvalidArgument, RuntimeException) as error:
            raise Unusable from error
        if not 0 < result.size <= MOST_VALUES or not 1e-2 < np.abs(result).max() < 1e3 or result.ndim > 5:
            raise Unusable
        self.nodes.append(node)
        self.constants += constants
        return Value(name, result)


def _with_spatial_axes(g, x):
    if x.rank < 3:
        raise Unusable
    return x.rank - 2


def _window(g, x, widest=4):
    count = _with_spatial_axes(g, x)
    kernel = [g.number(1, min(size + 1, widest)) for size in x.shape[2:]]
    pads = [g.number(0, size - 1) for size in kernel * 2]
    return {
        "kernel_shape": kernel,
        "strides": [g.pick(1, 1, 2, 2, 3, 4) for _ in range(count)],
        "pads": g.pick(pads, [0] * 2 * count),
    }


def _weights(g, *shape):
    return g.normal(*shape) / np.float32(math.sqrt(math.prod(shape[1:])))


def conv(g, x):
    window, channels = _window(g, x), x.shape[1]
    groups = g.pick(1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
    filters = groups * g.number(1, 2 if groups > 1 else 20)
    weight = _weights(g, filters, channels // groups, *window["kernel_shape"])
    dilations = [g.pick(1, 1, 1, 2, 3) for _ in window["strides"]]
    return g("Conv", x, weight, g.pick(None, g.normal(filters)), group=groups, dilations=dilations, **window)


def conv_transpose(g, x):
    window, filters = _window(g, x), g.number(1, 6)
    window["strides"] = g.pick(window["strides"], [2] * (x.rank - 2))
    extra = [g.number(0, stride - 1) for stride in window["strides"]]
    weight = _weights(g, x.shape[1], filters, *window["kernel_shape"])
    return g("ConvTranspose", x, weight, g.normal(filters), output_padding=extra, **window)


def pool(g, x):
    op, attributes = g.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": g.number(0, 1)}))
    window = _window(g, x)
    window["kernel_shape"] = [
        min(k, size) for k, size in zip(window["kernel_shape"], x.shape[2:], strict=True)
    ]
    return g(op, x, **attributes, **window)


def linear(g, x):
    width = g.number(1, 24)
    return g("Add", g("MatMul", x, _weights(g, width, x.shape[-1]).T), g.normal(width))


def matmul(g, x):
    batch = [g.pick(size, 1) for size in x.shape[:-2]]
    return g("MatMul", x, g.input(g.normal(*batch, x.shape[-1], g.number(1, 9))))


def arithmetic(g, x):
    operands = g.pick([x, g.partner(x)], [g.partner(x), x])
    return g(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *operands)


def outer(g, x):
    """Both sides are broadcast."""
    other = g.input(g.normal(*(g.pick(size, 1) for size in x.shape[:-1]), 1, g.number(2, 5)))
    return g(g.pick("Add", "Sub", "Mul", "Max"), g("Unsqueeze", x, np.array([-1])), other)


def divide(g, x):
    return g("Div", g.partner(x), g("Add", g("Abs", x), 0.5))


def activation(g, x):
    ops = "Relu Relu Sigmoid Tanh HardSwish HardSigmoid LeakyRelu Elu Selu Gelu Softplus Softsign Mish Neg"
    ops += " Abs Erf"
    return g(g.pick(*ops.split()), x)


def function(g, x):
    return g.pick(
        lambda: g("Clip", x, -0.7, g.pick(None, 1.5)),
        lambda: g("Mul", x, g("Sigmoid", x)),
        lambda: g("Exp", g("Tanh", x)),
        lambda: g("Pow", x, g.pick(2.0, 3.0)),
        lambda: g(g.pick("Log", "Sqrt", "Reciprocal"), g("Add", g("Abs", x), 0.25)),
        lambda: g("PRelu", x, g.normal(*(g.pick(size, 1) for size in x.shape))),
    )()


def reduction(g, x):
    op = "Reduce" + g.pick("Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    axes = g.rng.permutation(x.rank)[: g.number(1, 2)]
    return g(op, x, axes, keepdims=g.pick(1, 1, 0) if len(axes) < x.rank else 1)


def softmax(g, x):
    return g(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.axis(x))


def norm(g, x):
    width, channels = x.shape[-1], x.shape[min(1, x.rank - 1)]
    per_channel = [g.normal(channels) for _ in range(3)]
    return (
        g.pick(
            lambda: g("LayerNormalization", x, g.normal(width), g.normal(width), epsilon=0.01),
            lambda: g("RMSNormalization", x, g.normal(width), epsilon=0.01),
            lambda: g("InstanceNormalization", x, *per_channel[:2], epsilon=0.01),
            lambda: g("BatchNormalization", x, *per_channel, g.normal(channels) ** 2 + np.float32(0.2)),
        )()
        if x.rank > 1
        else g("LpNormalization", x)
    )


def reshape(g, x):
    sizes = list(g.rng.permutation(x.shape))
    cut = g.number(0, x.rank - 1)
    merged = [*sizes[:cut], math.prod(sizes[cut : cut + 2]), *sizes[cut + 2 :]]
    return g("Reshape", x, np.array(g.pick(sizes, merged, [*sizes[:cut], 1, *sizes[cut:]])))


def transpose(g, x):
    return g("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


def concat(g, x):
    axis = g.axis(x)
    shape = list(x.shape)
    shape[axis] = g.number(1, 5)
    alike = [value for value in g.floats if value.shape == x.shape]
    other = g.pick(lambda: g.pick(*alike, x), lambda: g.input(g.normal(*shape)), lambda: g.normal(*shape))()
    return g("Concat", *g.pick([x, other], [other, x], [x, other, x]), axis=axis)


def slice_(g, x):
    axis, step = g.axis(x), g.pick(1, 1, 1, 2, 3, -1, -2)
    ends = sorted(g.numbers(2, 0, x.shape[axis]))[:: 1 if step > 0 else -1]
    return g("Slice", x, *(np.array([number]) for number in (*ends, axis, step)))


def pad(g, x):
    mode = g.pick("constant", "constant", "reflect", "edge")
    amounts = [g.pick(0, 0, g.number(0, min(2, size - 1))) for size in x.shape * 2]
    return g("Pad", x, np.array(amounts), g.pick(None, 0.75) if mode == "constant" else None, mode=mode)


def repeat(g, x):
    return g.pick(
        lambda: g("Tile", x, np.array([g.pick(1, 1, 2, 3) for _ in x.shape])),
        lambda: g("Expand", x, np.array([2, *(3 if size == 1 else size for size in x.shape)])),
    )()


def gather(g, x):
    axis = g.axis(x)
    indices = np.array(g.numbers(g.number(1, 5), -x.shape[axis], x.shape[axis] - 1))
    return g("Gather", x, g.pick(lambda: indices, lambda: g.input(indices))(), axis=axis)


def resize(g, x):
    if x.rank != 4:
        raise Unusable
    scales = np.float32([1, 1, g.pick(1, 2, 3), g.pick(2, 2, 1.5)])
    return g("Resize", x, None, scales, mode=g.pick("nearest", "linear"))


def shuffle(g, x):
    return g(g.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2)


def where(g, x):
    # Against fresh numbers, so that no two sides are equal but for rounding.
    condition = g(g.pick("Greater", "Less", "GreaterOrEqual"), x, g.input(g.normal(*x.shape[-1:])))
    mask = g.rng.random(x.shape[-2:]) < 0.5
    condition = g.pick(
        lambda: condition,
        lambda: g("Not", condition),
        lambda: g(g.pick("And", "Or", "Xor"), condition, g.input(mask)),
    )()
    return g.pick(
        lambda: g("Where", condition, x, g.partner(x)), lambda: g("Mul", x, g("Cast", condition, to=1))
    )()


def argmax(g, x):
    index = g(g.pick("ArgMax", "ArgMin"), g("Add", x, g.input(g.normal(*x.shape))), axis=g.axis(x))
    return g("Add", x, g("Cast", index, to=1))


def masked_softmax(g, x):
    mask = np.where(g.rng.random(x.shape[-1]) < 0.4, g.pick(-np.inf, np.finfo("f").min, -1e9), 0)
    mask[0] = 0
    g.constants.append(numpy_helper.from_array(mask.astype("f"), name := f"mask{len(g.nodes)}"))
    g.nodes.append(helper.make_node("Add", [x.name, name], [f"{name}ed"], f"{name}ed"))
    return g("Softmax", Value(f"{name}ed", x.array + mask.astype("f")))


STEPS = [
    *[conv, arithmetic, activation] * 3,
    *[pool, linear, function, reduction, reshape, transpose, concat, slice_] * 2,
    *[conv_transpose, matmul, divide, softmax, norm, pad, repeat, gather, resize, shuffle, where, argmax],
    masked_softmax,
    outer,
]


def random_graph(seed):
    """A model of 2 to 8 steps, each of one node or a few, and its inputs."""
    g = Graph(seed)
    shape = [g.pick(1, 1, 2, 3), g.pick(1, 3, 4, 8, 17), *g.numbers(g.pick(0, 1, 2, 2, 2, 3), 2, 9)]
    g.floats.append(g.input(g.normal(*shape)))
    for _ in range(g.number(2, 8)):
        while True:
            sizes = len(g.nodes), len(g.constants), len(g.inputs)
            try:
                g.floats.append(g.pick(*STEPS)(g, g.pick(g.floats[-1], g.floats[-1], g.pick(*g.floats))))
                break
            except Unusable:
                del g.nodes[sizes[0] :], g.constants[sizes[1] :], g.inputs[sizes[2] :]
    read = {name for node in g.nodes for name in node.input}
    outputs = [value for value in g.floats[1:] if value.name not in read or g.rng.random() < 0.1]
    return _model(g.nodes, g.inputs, outputs, g.constants), [value.array for value in g.inputs]
