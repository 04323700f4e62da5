import numpy as np
import pytest

from support.graphs import checked_stages, model, normal, ops

X = normal(2, 3, 7, 5)
NORM = {"g": normal(4, seed=1), "b": normal(4, seed=2), "m": normal(4, seed=3), "v": normal(4) ** 2 + 0.1}


def test_shape_arithmetic_and_constant_branches_are_computed_away():
    body = """
        shape = Shape(x)
        batch = Slice(shape, zero, one)
        flat = Concat<axis=0>(batch, rest)
        rows = Reshape(x, flat)
        root = Sqrt(w)
        y = Mul(rows, root)
    """
    proto = model(body, {"x": X}, zero=[0], one=[1], rest=[-1], w=normal(105) ** 2)
    assert ops(checked_stages(proto, [X])["canonicalise"]) == {"Reshape": 1, "Mul": 1}


def test_an_input_that_gives_a_shape_is_fixed_to_its_value():
    inputs = {"x": X, "shape": np.array([6, -1])}
    stage = checked_stages(model("y = Reshape(x, shape)", inputs), list(inputs.values()))["decompose"]
    assert "shape" not in {name for node in stage.graph.node for name in node.input}


def test_repeated_work_is_shared():
    proto = model("a = Exp(x) b = Exp(x) y = Sub(a, b)", {"x": X})
    assert ops(checked_stages(proto, [X])["canonicalise"]) == {"Exp": 1, "Sub": 1}


def test_outputs_may_be_inputs_constants_or_each_other():
    proto = model("y = Exp(x) z = Identity(y) k = Neg(w)", {"x": X}, "y z x k", w=normal(3))
    final = checked_stages(proto, [X])["sink_transposes"]
    assert len(final.graph.output) == 4


@pytest.mark.parametrize("bias", ["", ", bias"])
def test_batch_norm_folds_into_a_convolution(bias):
    body = f"c = Conv(x, w{bias}) y = BatchNormalization<epsilon=0.3>(c, g, b, m, v)"
    proto = model(body, {"x": X}, w=normal(4, 3, 3, 2), bias=normal(4, seed=9), **NORM)
    assert ops(checked_stages(proto, [X])["fold_affine"]) == {"Conv": 1}


def test_batch_norm_folds_into_a_linear_layer():
    x = normal(5, 3)
    body = "c = Gemm<alpha=0.5, beta=2.0>(x, w, bias) y = BatchNormalization(c, g, b, m, v)"
    proto = model(body, {"x": x}, w=normal(3, 4), bias=normal(4, seed=9), **NORM)
    assert ops(checked_stages(proto, [x])["fold_affine"]) == {"Linear": 1}


@pytest.mark.parametrize(
    ("tail", "outputs", "term"),
    [
        ("y = Mul(c, t)", "y c", normal(4, 1, 1)),  # the layer's own output is wanted too
        ("y = Mul(c, t)", "y", normal(4)),  # varies along the width, which also has 4 values
        ("y = Sub(t, c)", "y", normal(4, 1, 1)),
        ("y = Add(c, t)", "y", normal(6, 1, 4, 1, 1)),
    ],
)
def test_what_is_not_a_channel_term_of_the_layer_alone_stays(tail, outputs, term):
    proto = model(f"c = Conv(x, w) {tail}", {"x": X}, outputs, w=normal(4, 3, 3, 2), t=term)
    assert ops(checked_stages(proto, [X])["fold_affine"]).total() == 2


@pytest.mark.parametrize(
    ("pads", "fill", "folds"),
    [
        ([0, 0, 1, 0, 0, 0, 2, 1], 0.0, True),
        ([0, 0, 1, 0, 0, 0, 2, 1], 0.5, False),
        ([1, 0, 1, 0, 0, 0, 2, 1], 0.0, False),
    ],
)
def test_only_spatial_zero_padding_folds_into_a_convolution(pads, fill, folds):
    body = "p = Pad(x, pads, fill) y = Conv<strides=[2, 1]>(p, w)"
    proto = model(body, {"x": X}, w=normal(4, 3, 3, 2), pads=pads, fill=fill)
    assert ("Pad" not in ops(checked_stages(proto, [X])["fold_padding"])) == folds
