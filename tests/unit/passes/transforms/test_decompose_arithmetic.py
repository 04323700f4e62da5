"""Elementwise ops, reductions and Einsum."""

import numpy as np
import pytest

from support.decompose import assert_preserved, on_tosa
from support.graphs import model, normal, ops

X = normal(3, 5, 7)
INTEGERS = (X * 20).astype(np.int32)
MAGNITUDES = np.geomspace(1e-12, 1e12, 241)
EDGES = np.float32([0, 0.5, 1.5, 2.5, 0.999, 1, 1.001, 88.9, np.inf])
SWEEP = np.float32([*MAGNITUDES, *-MAGNITUDES, *EDGES, *-EDGES])

FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Round": np.rint,
    "Sign": np.sign,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tan": np.tan,
}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function_keeps_its_relative_accuracy_over_the_whole_range(op):
    assert_preserved(f"y = {op} (x)", {"x": np.abs(X) + 1 if op == "Acosh" else np.tanh(X)})
    (actual,) = on_tosa(model(f"y = {op} (x)", {"x": SWEEP}), [SWEEP])
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](SWEEP.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("exponent", [1.0, 2.0, 3.0, -1.0, -2.0, 0.5, -0.5, 1.5])
def test_small_exponents_need_no_pow(exponent):
    found = assert_preserved("y = Pow (x, e)", {"x": X}, e=exponent)
    assert "Pow" not in ops(found["decompose"])


@pytest.mark.parametrize(
    ("body", "inputs", "constants"),
    [
        ("y = Pow (x, e)", {"x": INTEGERS}, {"e": np.int32(3)}),
        ("y = Pow (x, e)", {"x": X, "e": np.arange(-3, 4)}, {}),
        ("y = Pow (x, e)", {"x": X[0]}, {"e": np.float32([[[2]]])}),
        ("y = PRelu (x, s)", {"x": X}, {"s": normal(5, 1)}),
        ("y = PRelu (x, s)", {"x": X}, {"s": np.full((5, 1), 0.25, np.float32)}),
        ("y = PRelu (x, s)", {"x": X, "s": normal(7)}, {}),
        ("y = Sign (x)", {"x": INTEGERS}, {}),
        ("y = Mod (x, d)", {"x": INTEGERS, "d": np.int32([-7, -3, -1, 1, 2, 5, 9])}, {}),
        ("y = Mod <fmod=1> (x, d)", {"x": INTEGERS, "d": np.int32([-7, -3, -1, 1, 2, 5, 9])}, {}),
        (
            "y = Mod <fmod=1> (x, d)",
            {"x": 41 * X.round(), "d": np.float32([41, -41, 3, 7, 0.5, 2, np.inf])},
            {},
        ),
        ('y = BitShift <direction="LEFT"> (x, n)', {"x": INTEGERS.astype("u1"), "n": np.uint8(range(7))}, {}),
        ('y = BitShift <direction="RIGHT"> (x, n)', {"x": INTEGERS.astype("u1")}, {"n": np.uint8(3)}),
        ("y = ArgMin <axis=1, select_last_index=1> (x)", {"x": X.round()}, {}),
        ("y = ArgMin <axis=-1, keepdims=0> (x)", {"x": INTEGERS // 10}, {}),
        ("y = ReduceProd (x, axes)", {"x": INTEGERS // 10}, {"axes": [2]}),
    ],
)
def test_operands_and_types(body, inputs, constants):
    assert_preserved(body, inputs, **constants)


@pytest.mark.parametrize("kind", ["L1", "L2", "LogSum", "LogSumExp", "SumSquare"])
@pytest.mark.parametrize(("axes", "keep"), [([1], 1), ([-1, 0], 0)])
def test_reductions(kind, axes, keep):
    x = np.abs(X) if kind == "LogSum" else X
    assert_preserved(f"y = Reduce{kind} <keepdims={keep}> (x, axes)", {"x": x}, axes=axes)


def test_log_sum_exp_does_not_overflow():
    x = np.float32([[1000, 1001], [-1000, -1001], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3]])
    (actual,) = on_tosa(model("y = ReduceLogSumExp <keepdims=0> (x, axes)", {"x": x}, axes=[1]), [x])
    np.testing.assert_allclose(actual, np.logaddexp(*x.T), rtol=1e-6)


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("x", [X, INTEGERS[:, :1]], ids=["floats", "one integer"])
def test_cumulative_sum(x, exclusive, reverse):
    body = f"y = CumSum <exclusive={exclusive}, reverse={reverse}> (x, axis)"
    assert_preserved(body, {"x": x}, axis=np.int64(-2))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 3, 4, 5), (2, 3, 5, 6)]),
        ("...ij,...jk->k...i", [(2, 3, 4, 5), (1, 3, 5, 6)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("ab, cb -> c", [(2, 3), (4, 3)]),
        ("ibi->bi", [(3, 4, 3)]),
        ("cab", [(2, 3, 4)]),
        ("ij,ij->ij", [(2, 3), (2, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_einsum(equation, shapes, dtype):
    inputs = {
        f"x{index}": (3 * normal(*shape, seed=index)).astype(dtype) for index, shape in enumerate(shapes)
    }
    assert_preserved(f'y = Einsum <equation="{equation}"> ({", ".join(inputs)})', inputs)
