"""Small ONNX models for tests of the harness."""

import numpy as np
from onnx import helper, numpy_helper

SHAPE = (1, 3, 6, 7)


def make_model(nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` map names to shapes; all are float32."""
    edges = (
        [helper.make_tensor_value_info(name, 1, shape) for name, shape in edge.items()]
        for edge in (inputs, outputs)
    )
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "small", *edges, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def sample(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def conv():
    node = helper.make_node("Conv", ["x", "weight"], ["y"], name="stem")
    return make_model([node], {"x": SHAPE}, {"y": (1, 8, 4, 5)}, weight=sample(100, (8, 3, 3, 3)))


def two_heads():
    nodes = [helper.make_node("Conv", ["x", f"{name}_weight"], [name]) for name in ("boxes", "scores")]
    weights = {"boxes_weight": sample(101, (8, 3, 3, 3)), "scores_weight": sample(102, (8, 3, 3, 3))}
    return make_model(nodes, {"x": SHAPE}, {"boxes": (1, 8, 4, 5), "scores": (1, 8, 4, 5)}, **weights)


def determinant():
    """No target has this operator."""
    return make_model([helper.make_node("Det", ["x"], ["y"], name="volume")], {"x": (2, 3, 3)}, {"y": (2,)})
