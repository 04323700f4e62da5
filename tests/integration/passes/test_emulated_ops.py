"""Ops that an Ethos-U55 lacks: built from its arithmetic, they give what ONNX Runtime gives."""

import numpy as np
import pytest

from hilt.harness import UnsupportedModel, connect
from support.graphs import model, normal, run

RNG = np.random.default_rng(0)
INPUTS = {
    "a": RNG.integers(-9, 9, (2, 5, 7), np.int32),
    "b": RNG.integers(-9, 9, (5, 1), np.int32),
    "p": RNG.random((2, 5, 7)) < 0.8,
    "q": RNG.random(7) < 0.5,
    "s": RNG.integers(-128, 128, (3, 4), np.int8),
    "u": RNG.integers(0, 256, (3, 4), np.uint8),
    "i": np.array([[4, -1, 0], [2, 2, -5]]),
    # Far enough apart that no rounding changes their order or their whole part.
    "x": (RNG.permutation(70).reshape(2, 5, 7) * 0.25 - 7.875).astype(np.float32),
}


@pytest.fixture(params=["tosa-int", "corstone-300:model"])
def target(request):
    with connect(request.param) as connected:
        yield connected


def with_inputs(body, **constants):
    inputs = {
        name: x for name, x in INPUTS.items() if any(f"{c}{name}{d}" in body for c in "( " for d in ",)")
    }
    return model(body, inputs, **constants), list(inputs.values())


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {op}(a, b)" for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")),
        *(f"y = {op}(p, q)" for op in ("And", "Or", "Xor", "Equal")),
        "y = Not(p)",
        "y = Where(p, a, b)",
        "y = Cast<to=9>(a)",
        "y = Cast<to=7>(p)",
        "y = Mul(s, s)",
        "y = Add(u, u)",
        "y = BitwiseNot(a)",
        "y = ReduceMax(a, axes)",
        "y = ReduceMin(a, axes)",
        "y = ReduceMin(p, axes)",
        "y = Gather<axis=1>(a, i)",
        "y = Gather<axis=1>(p, i)",
        "y = ArgMax<axis=1>(s)",
        "y = ArgMax<axis=1, keepdims=0>(x)",
        "y = ArgMin<axis=2>(x)",
        "y = Greater(x, limit)",
        "y = Cast<to=6>(x)",
    ],
)
def test_integer_and_boolean_results_are_exact(target, body):
    proto, inputs = with_inputs(body, axes=[1], limit=1.0)
    np.testing.assert_array_equal(*target.check(proto, *inputs).outputs, *run(proto, inputs), strict=True)


@pytest.mark.parametrize(("activations", "least_db"), [("int8", 35), ("int16", 75)])
@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(table, i)",
        "y = Gather<axis=2>(x, i)",
        "y = Where(p, x, row)",
        "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)",
    ],
)
def test_quantized_results_are_accurate(target, body, activations, least_db):
    proto, inputs = with_inputs(body, table=normal(300, 6), row=normal(7))
    assert target.check(proto, *inputs, activations=activations).sqnr_db > least_db


def test_what_cannot_be_built_is_refused_by_name():
    proto, inputs = with_inputs("x1 = BitwiseXor(a, b) y = BitwiseOr(x1, a)")
    with connect("corstone-300:model") as target, pytest.raises(UnsupportedModel) as caught:
        target.check(proto, *inputs)
    assert [refusal.op for refusal in caught.value.refusals] == ["BitwiseXor", "BitwiseOr"]
