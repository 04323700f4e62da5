import numpy as np
import pytest

from hilt.passes.frontends.load import load
from hilt.passes.graph.host import to_proto
from hilt.passes.transforms.canonicalise import canonicalise
from hilt.passes.transforms.fuse_rms_norm import fuse_rms_norm
from support.graphs import checked_stages, model, normal, ops, run

X = normal(2, 3, 6)
CONSTANTS = {"two": 2.0, "one": 1.0, "minus": -1.0, "minus_half": -0.5, "eps": 0.3, "last": [-1]}
STAGES = {
    "square": "s = Pow(x, two)",
    "mean": "m = ReduceMean(s, last)",
    "epsilon": "v = Add(m, eps)",
    "normalise": "r = Sqrt(v) n = Div(x, r)",
    "gamma": "y = Mul(n, g)",
}
FORMS = [
    "r = Sqrt(v) n = Div(x, r)",
    "r = Sqrt(v) i = Pow(r, minus) n = Mul(x, i)",
    "r = Sqrt(v) i = Div(one, r) n = Mul(i, x)",
    "r = Sqrt(v) i = Reciprocal(r) n = Mul(x, i)",
    "i = Pow(v, minus_half) n = Mul(i, x)",
]


def fused_ops(x=X, outputs="y", rtol=1e-5, **changes):
    """The ops after fusion, which must keep the results. `changes` replace stages and constants."""
    stages = [changes.pop(name, text) for name, text in STAGES.items()]
    inputs = {"x": x, "other": x[::-1] + 1}
    proto = model(" ".join(stages), inputs, outputs, **CONSTANTS | {"g": normal(x.shape[-1])} | changes)
    arrays = list(inputs.values())
    graph = load(proto).import_graph(arrays)
    canonicalise(graph, arrays)
    fuse_rms_norm(graph)
    after = to_proto(graph)
    for actual, expected in zip(run(after, arrays), run(proto, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=rtol, strict=True)
    return ops(after)


@pytest.mark.parametrize("gamma", ["y = Mul(n, g)", "y = Mul(g, n)", "y = Identity(n)"])
@pytest.mark.parametrize("square", ["s = Pow(x, two)", "s = Mul(x, x)"])
@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_becomes_one_op(form, square, gamma):
    assert fused_ops(square=square, normalise=form, gamma=gamma) == {"RMSNormalization": 1}


@pytest.mark.parametrize(
    "changes",
    [
        {"epsilon": "v = Add(eps, m)", "eps": np.full((1, 1, 1), 0.3, np.float32)},
        {"last": [2], "g": normal(1, 1, 6)},
        {"g": 2.5},
        {"square": "e = Cast<to=1>(whole) s = Pow(x, e)", "whole": np.int32(2)},
        {"gamma": "c = Cast<to=1>(g) y = Mul(n, c)", "g": normal(6).astype(np.float16)},
        {
            "mean": "m = ReduceMean<keepdims=0>(s, last)",
            "epsilon": "a = Add(m, eps) v = Reshape(a, rows)",
            "rows": [2, 3, 1],
        },
    ],
)
def test_variants_fuse(changes):
    assert fused_ops(**changes) == {"RMSNormalization": 1}


@pytest.mark.parametrize(
    "tail", ["c = Cast<to=10>(n) y = Mul(g, c)", "c = Cast<to=1>(g) p = Mul(n, c) y = Cast<to=10>(p)"]
)
def test_a_cast_of_the_result_stays_outside(tail):
    # Taking gamma ahead of the cast spares one rounding to float16.
    found = fused_ops(gamma=tail, g=normal(6).astype(np.float16), rtol=2**-10)
    assert found == {"RMSNormalization": 1, "Cast": 1}


@pytest.mark.parametrize(
    "changes",
    [
        {"gamma": "y = Mul(n, other)"},
        {"g": normal(3, 1)},
        {"g": normal(5, 1, 1, 6)},
        {"g": normal(1, 1, 1, 6)},
        {"outputs": "y n"},
    ],
)
def test_a_factor_that_is_no_gamma_of_the_norm_alone_stays(changes):
    assert fused_ops(**changes) == {"RMSNormalization": 1, "Mul": 1}


def test_an_intermediate_that_is_wanted_too_is_still_computed():
    assert fused_ops(outputs="y m") == {"RMSNormalization": 1, "Pow": 1, "ReduceMean": 1}


NEAR_MISSES = {
    "root to the power 1": {"normalise": "r = Sqrt(v) i = Pow(r, one) n = Mul(x, i)"},
    "minus 1 over the root": {"normalise": "r = Sqrt(v) i = Div(minus, r) n = Mul(x, i)"},
    "root over x": {"normalise": "r = Sqrt(v) n = Div(r, x)"},
    "another exponent": {"two": 4.0},
    "product of two tensors": {"square": "a = Abs(other) s = Mul(x, a)", "eps": 99.0},
    "another numerator": {"normalise": "r = Sqrt(v) n = Div(other, r)"},
    "several axes": {"last": [1, 2]},
    "another axis": {"last": [1]},
    "no epsilon": {"epsilon": "v = Identity(m)"},
    "computed epsilon": {"epsilon": "e = ReduceMax(other) v = Add(m, e)"},
    "epsilon by row": {"eps": normal(3, 1) ** 2},
    "epsilon after the root": {"epsilon": "v = Sqrt(m)", "normalise": "r = Add(v, eps) n = Div(x, r)"},
    "sum": {"mean": "m = ReduceSum(s, last)"},
    "means of rows against columns": {"x": normal(4, 4), "mean": "m = ReduceMean<keepdims=0>(s, last)"},
    "reshaped against columns": {
        "x": normal(4, 4),
        "epsilon": "a = Add(m, eps) v = Reshape(a, columns)",
        "columns": [1, 4],
    },
    "exponent that broadcasts up": {"normalise": FORMS[1], "minus": -np.ones((1, 1, 1, 1), np.float32)},
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_stay(name):
    assert "RMSNormalization" not in fused_ops(**NEAR_MISSES[name])


@pytest.mark.parametrize("keepdims", [0, 1])
def test_the_pipeline_fuses_only_with_keepdims_and_computes_both_as_written(keepdims):
    x = normal(4, 4)
    body = f"s = Mul(x, x) m = ReduceMean<keepdims={keepdims}>(s, last) v = Add(m, eps) {FORMS[3]}"
    stages = checked_stages(model(body, {"x": x}, "n", **CONSTANTS), [x])
    assert ops(stages["fuse_rms_norm"])["RMSNormalization"] == keepdims
