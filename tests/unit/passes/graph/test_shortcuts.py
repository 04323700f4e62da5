"""What spares the builder work must not change its results."""

import numpy as np
import onnx_ir as ir
import pytest

from hilt.passes.base.errors import Refused
from hilt.passes.graph import builder, inference
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import OPSET, constant_of


def new_builder():
    anchor = ir.node("Identity", [], num_outputs=0, name="end")
    ir.Graph([], [], nodes=[anchor], opset_imports={"": OPSET})
    return Builder(anchor)


def random_node(rng):
    """From so few choices that many nodes repeat, and many differ in one constant or attribute alone."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    x = ir.val("x", pick(ir.DataType.FLOAT, ir.DataType.FLOAT16), ir.Shape(pick((2, 3, 8), (2, 6, 4))))
    axis, number = pick(0, 1, 2, -1), pick(1, 2, 3)
    return pick(
        ("Reshape", [x, pick([6, 8], [8, 6], [-1, 4], [0, -1], [5, -1])], {}, 1),
        ("Unsqueeze", [x, [axis]], {}, 1),
        ("ReduceMax", [x, pick([axis], None)], {"keepdims": pick(0, 1)}, 1),
        ("Slice", [x, [0], [number], [axis]], {}, 1),
        ("Tile", [x, [1, number, 1]], {}, 1),
        ("Resize", [x, None, np.array([1, 1, number / 2], np.float32)], {}, 1),
        ("Transpose", [x], {"perm": pick([0, 2, 1], [2, 1, 0])}, 1),
        ("Concat", [x] * number, {"axis": axis}, 1),
        ("Split", [x], {"axis": 2, "num_outputs": number}, number),
        ("Cast", [x], {"to": pick(ir.DataType.INT8, ir.DataType.BOOL)}, 1),
        (pick("Add", "Equal"), [x, np.ones(pick(4, 8), x.dtype.numpy())], {}, 1),
    )


def output_types(node):
    try:
        return [(value.dtype, value.shape) for value in new_builder().many(*node)]
    except Refused as error:
        return str(error)


def test_remembered_shapes_are_those_that_onnx_infers(monkeypatch):
    rng, answers = np.random.default_rng(0), {}
    nodes = [random_node(rng) for _ in range(1000)]
    monkeypatch.setattr(inference, "_answers", answers)
    remembered = list(map(output_types, nodes))
    assert 0 < len(answers) < len(nodes) / 2

    monkeypatch.setattr(inference, "_question", lambda node: None)
    assert remembered == list(map(output_types, nodes))


@pytest.mark.parametrize("op", ["Add", "Div", "Mul", "Sqrt", "Sub"])
def test_folded_arithmetic_has_the_bits_of_onnx_s_evaluator(monkeypatch, op):
    rng = np.random.default_rng(0)
    numbers = [*rng.standard_normal(20), 0.0, -0.0, 1e-42, 3e38, np.inf, np.nan]
    shapes = [(), (1,), (7,), (5, 1), (5, 7)]
    cases = [
        [np.asarray(rng.choice(numbers, shape), dtype) for shape in (left, right)[: 1 if op == "Sqrt" else 2]]
        for dtype in (np.float32, np.float64)
        for left in shapes
        for right in shapes
    ]

    def results():
        arrays = [constant_of(new_builder()(op, *operands)) for operands in cases]
        return [(array.dtype, array.shape, array.tobytes()) for array in arrays]

    folded = results()
    monkeypatch.setattr(builder, "folded_arithmetic", lambda op, inputs: None)
    assert folded == results()
