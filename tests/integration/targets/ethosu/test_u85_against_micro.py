"""Quantized TFLite operators on the U85, for the modes that no TOSA graph makes Vela use."""

import numpy as np
import pytest

from hilt.harness import Tolerance, connect
from hilt.targets.ethosu.payload import StreamError

pytest.importorskip("tflite_micro", reason="needs the tflite extra")

from support.tflite_files import Graph

SHAPE = (1, 5, 7, 19)
OUT = {"int8": (0.07, 3), "int16": (0.0003, 0)}


def operand(g, dtype, shape=SHAPE, coarser=1.0):
    return g.input(shape, dtype, *((0.05 * coarser, -9) if dtype == "int8" else (0.0002 * coarser, 0)))


def result(g, dtype, shape=SHAPE):
    return g.tensor(shape, dtype, *OUT[dtype])


def binary(op, options):
    def build(g, dtype):
        x, y = operand(g, dtype), operand(g, dtype, SHAPE[-1:], coarser=0.6)
        return g.op(op, x, y, out=result(g, dtype), options=options)

    return build


def scalar_sum(g, dtype):
    constant = g.constant(np.full(1, 77, dtype), scale=OUT[dtype][0], zero_point=OUT[dtype][1])
    return g.op("ADD", operand(g, dtype), constant, out=result(g, dtype), options="Add")


def leaky_relu(g, dtype):
    return g.op("LEAKY_RELU", operand(g, dtype), out=result(g, dtype), options="LeakyRelu", alpha=0.3)


def comparison(op):
    return lambda g, dtype: g.op(op, operand(g, dtype), operand(g, dtype), out=g.tensor(SHAPE, "bool"))


def softmax(g, dtype):
    out = g.tensor(SHAPE, dtype, *((1 / 256, -128) if dtype == "int8" else (2**-15, 0)))
    return g.op("SOFTMAX", operand(g, dtype), out=out, options="Softmax", beta=1.0)


def mean(g, dtype):
    out = g.tensor((1, 1, 1, 19), dtype, OUT[dtype][0] / 8, OUT[dtype][1])
    return g.op("MEAN", operand(g, dtype), [1, 2], out=out, options="Reducer", keepDims=True)


def product(g, dtype):
    x, y = operand(g, dtype, (2, 5, 21), 0.3), operand(g, dtype, (2, 21, 6), 0.3)
    return g.op("BATCH_MATMUL", x, y, out=result(g, dtype, (2, 5, 6)), options="BatchMatMul")


def enlarged(op, options):
    def build(g, dtype):
        x, out = (g.tensor(shape, dtype, *OUT[dtype]) for shape in (SHAPE, (1, 10, 28, 19)))
        g.graph.inputs.append(x)
        return g.op(op, x, [10, 28], out=out, options=options, halfPixelCenters=True)

    return build


BOTH = ("int8", "int16")
CASES = {
    "add": (binary("ADD", "Add"), BOTH),
    "sub": (binary("SUB", "Sub"), BOTH),
    "mul": (binary("MUL", "Mul"), BOTH),
    "scalar_sum": (scalar_sum, BOTH),
    "leaky_relu": (leaky_relu, BOTH),
    "not_equal": (comparison("NOT_EQUAL"), ["int8"]),
    "less": (comparison("LESS"), ["int8"]),
    "softmax": (softmax, BOTH),
    "mean": (mean, ["int8"]),
    "product": (product, BOTH),
    "nearest": (enlarged("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"), BOTH),
    "bilinear": (enlarged("RESIZE_BILINEAR", "ResizeBilinear"), ["int8"]),
}


def check_exactly(path, *inputs):
    with connect("corstone-320:model") as target:
        result = target.check(path, *inputs, tolerance=Tolerance(max_steps=0))
    assert result.compared_with == ("TFLite Micro",)
    return result.outputs[0]


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, each) for name, case in CASES.items() for each in case[1]]
)
def test_operator(tmp_path, name, dtype):
    g, rng, limits = Graph(), np.random.default_rng(0), np.iinfo(dtype)
    path = g.returns(CASES[name][0](g, dtype)).save(tmp_path)
    shapes = [g.graph.tensors[index].shape for index in g.graph.inputs]
    output = check_exactly(path, *(rng.integers(limits.min, limits.max, shape, dtype) for shape in shapes))
    assert len(np.unique(output)) > 1


def test_softmax_of_many_even_classes_has_no_known_result(tmp_path):
    """Its last shift is then beyond 31 bits, which TFLite's own kernel does not define either."""
    g = Graph()
    x, y = g.input((1, 1000), "int8", 0.01), g.tensor((1, 1000), "int8", 1 / 256, -128)
    path = g.returns(g.op("SOFTMAX", x, out=y, options="Softmax", beta=1.0)).save(tmp_path)
    with (
        connect("corstone-320:model") as target,
        pytest.raises(StreamError, match=r"offset \d+ .* by 32 bits"),
    ):
        target.run(path, np.zeros((1, 1000), np.int8))
