"""Graphs that Vela 5.2 miscompiles when they are written to TOSA in the obvious way."""

import numpy as np
import pytest

from hilt.harness import connect
from support.graphs import model, normal

CONSTANTS = {"zero": [0], "one": [1], "two": [2], "five": [5], "half": 0.5, "w": normal(6, 4, 3, 2)}

CASES = {
    "rescale_before_pad": (
        "s = Softmax(x) y = Pad(s, pads, half)",
        (1, 4, 9, 2),
        {"pads": [0, 0, 2, 1, 0, 0, 0, 0]},
    ),
    "rescale_before_concat": ("s = Softmax(x) y = Concat<axis=1>(x, s)", (1, 4, 6, 5), {}),
    "rescale_after_slice": ("s = Slice(x, zero, five, two) y = Softmax(s)", (2, 17, 6, 9, 9), {}),
    "slice_of_a_batch": ("s = Slice(x, zero, five, two) y = Conv<pads=[1,1,0,0]>(s, w)", (2, 4, 7, 8), {}),
    "matmul_after_slice": (
        "e = Exp(x) s = Slice(e, zero, two, one) r = Reshape(e, shape) y = MatMul(s, r)",
        (1, 9, 1),
        {"shape": [1, 1, 9]},
    ),
    "maximum_after_slice": ("s = Slice(x, two, five, one) y = ReduceMax(s, zero)", (2, 17, 7), {}),
    "reshape_read_twice": (
        "s = Softmax(x) r = Reshape(s, shape) a = Add(r, k) y = Sub(r, a)",
        (1, 8, 3),
        {"shape": [2, 4, 3], "k": normal(4, 3)},
    ),
    "both_sides_broadcast": ("a = Exp(x) y, i = TopK(a, two)", (2, 7, 9, 4), {}),
    "scalar_against_five_axes": (
        "g = Greater(x, k) n = Not(g) y = Where(n, x, half)",
        (1, 1, 3, 5, 4),
        {"k": normal(4) + 9},
    ),
    "repeated_constants": (
        "m = Mul(x, k) y = Sub(c, m)",
        (2, 3, 17, 5),
        {"k": normal(5), "c": normal(3, 1, 1)},
    ),
    "minimum_then_reshape": ("y = ReduceMin<keepdims=0>(x, two)", (2, 7, 9, 4), {}),
    "output_is_an_input": ("z = Reshape(x, shape) y = Transpose(z)", (2, 1, 9, 6), {"shape": [1, 2, 9, 6]}),
}
# A softmax may end in another operator, while a norm ends in the RESCALE that these are about.
for name, axis in {"rescale_before_pad": 2, "rescale_before_concat": 3, "reshape_read_twice": 2}.items():
    body, *rest = CASES[name]
    CASES[f"{name}_of_a_norm"] = (body.replace("Softmax", f"LpNormalization<p=1, axis={axis}>"), *rest)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", CASES)
def test_the_npu_is_exact(name, activations):
    body, shape, constants = CASES[name]
    x = np.random.default_rng(0).permutation(np.linspace(-2, 2, np.prod(shape), dtype="f")).reshape(shape)
    proto = model(body, {"x": x}, "y z" if "z =" in body else "y", **CONSTANTS, **constants)
    with connect("corstone-300") as target:
        assert target.check(proto, x, activations=activations).max_steps == 0


@pytest.mark.parametrize(
    "body",
    [
        "u = Sub(rows, columns) v = Sub(columns, rows) y = Concat<axis=0>(u, v)",
        "p = Abs(rows) q = Abs(columns) u = Sub(rows, q) v = Mul(columns, p) y = Add(u, v)",
        "y, i = TopK<axis=1>(x, five)",
    ],
)
def test_views_of_integers_that_are_broadcast_both_ways(body):
    x = np.random.default_rng(0).permutation(42).astype(np.int32).reshape(2, 7, 3)
    views = "rows = Reshape(x, wide) columns = Reshape(x, tall) "
    proto = model(views + body, {"x": x}, wide=[2, 1, 7, 3], tall=[2, 7, 1, 3], five=[5])
    with connect("corstone-300") as target:
        assert target.check(proto, x).max_steps == 0


@pytest.mark.parametrize("seed", range(16))
def test_a_thin_strided_first_layer_is_exact(seed):
    rng = np.random.default_rng(seed)
    channels, rows, columns = (int(rng.integers(*limits)) for limits in ((1, 5), (3, 8), (2, 11)))
    pads = [int(rng.integers(side // 2 + 1)) for side in (rows, columns, rows, columns)]
    x, w = normal(1, channels, 13, 2 * int(rng.integers(6, 12))), normal(16, channels, rows, columns)
    proto = model(f"y = Conv<strides=[{1 + seed % 2},2], pads={pads}>(x, w)", {"x": x}, w=w)
    with connect(f"corstone-{300 if seed < 10 else 320}:model") as target:
        assert target.check(proto, x, activations="int8" if seed % 3 else "int16").sqnr_db > 33
