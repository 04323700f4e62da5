"""ONNX models of any depth or size. Each gives the model and its input."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CHANNELS = 8


def convolutions(layers, width=12, height=10):
    """Each layer shrinks the signal and adds the input again, so that rounding errors do not pile up."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for index in range(layers):
        kernel = random.standard_normal((CHANNELS, CHANNELS, 3, 3), np.float32) / 16
        weights.append(numpy_helper.from_array(kernel, f"w{index}"))
        nodes += [
            helper.make_node("Conv", [f"x{index}", f"w{index}"], [f"c{index}"], pads=[1] * 4),
            helper.make_node("Relu", [f"c{index}"], [f"r{index}"]),
            helper.make_node("Add", [f"r{index}", "x0"], [f"x{index + 1}"]),
        ]
    return _with_input(nodes, weights, (1, CHANNELS, height, width))


def elementwise(layers):
    """Sigmoid and Add take turns, so that no two neighbours fold into one."""
    nodes = []
    for index in range(layers):
        op, others = ("Add", ["x0"]) if index % 2 else ("Sigmoid", [])
        nodes.append(helper.make_node(op, [f"x{index}", *others], [f"x{index + 1}"]))
    return _with_input(nodes, [], (1, CHANNELS, 10, 12))


def wide(width):
    return convolutions(2, width, height=256)


def _with_input(nodes, weights, shape):
    first, last = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name in ("x0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "chain", first, last, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return model, np.random.default_rng(1).standard_normal(shape, np.float32)
