"""Ops with jumps or with an edge to their domain, where one rounding on the way would change the result."""

import numpy as np
import onnx_ir as ir
import pytest

from hilt.harness import UnsupportedModel, connect
from hilt.passes.graph.host import to_proto
from support.graphs import model, run, sqnr_db

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def npu():
    with connect("corstone-300:model") as target:
        yield target


@pytest.fixture(scope="module")
def reference():
    with connect("tosa-int") as target:
        yield target


@pytest.fixture(scope="module")
def in_float():
    with connect("tosa-fp") as target:
        yield target


def floats(*values):
    return np.array(values, np.float32)


DIVISIONS = {
    "y = hilt.FloorMod(a, b)": np.remainder,
    "y = Mod<fmod=1>(a, b)": np.fmod,
    "y = hilt.FloorDiv(a, b)": np.floor_divide,
    "q = Div(a, b) y = Floor(q)": lambda a, b: np.floor(a / b),
    "q = Div(a, b) y = Ceil(q)": lambda a, b: np.ceil(a / b),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_integers_are_divided_exactly_without_a_divider(npu, dtype):
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, 6]
    a = np.array([*ends, *RNG.integers(limits.min, limits.max, 20)], dtype)[:, None]
    b = np.array([limits.max, limits.min or 9, 1, 2, 3, 100, *([-2, -7] if limits.min else [])], dtype)
    truncated = np.trunc(a.astype(float) / b).astype(dtype)
    for inputs, constants in (({"a": a, "b": b}, {}), ({"a": a}, {"b": b}), ({"b": b}, {"a": a})):
        (actual,) = npu.check(model("y = Div(a, b)", inputs, **constants), *inputs.values()).outputs
        np.testing.assert_array_equal(actual, truncated, strict=True)


@pytest.mark.parametrize("body", DIVISIONS)
def test_float_divisions_jump_where_numpy_does(in_float, body):
    a = floats(1, -1, 41, 82, -47 * 3, 0, 7.5, 1e10, -3e15, *RNG.normal(0, 30, 40))[:, None]
    b = floats(0.1, -0.1, 41, 47, 2.5, -3, 0, np.inf, *RNG.normal(0, 3, 10))
    (actual,) = in_float.run(model(body, {"a": a, "b": b}), a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, DIVISIONS[body](a, b), rtol=3e-7)


@pytest.mark.parametrize("body", [body for body in DIVISIONS if "hilt" in body])
def test_definitions_of_the_divisions(body):
    a, b = floats(1, -1, 6, 0, 7.5)[:, None], floats(0.1, -0.1, 3, 0, np.inf)
    defined = to_proto(ir.from_proto(model(body, {"a": a, "b": b})))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(*run(defined, [a, b]), DIVISIONS[body](a, b))


@pytest.mark.parametrize("body", DIVISIONS)
def test_quantized_divisions_lose_only_the_rounding_of_their_result(npu, body):
    """The inputs lie on their steps, and many a quotient is whole."""
    a = floats(-128, 127, *RNG.integers(-128, 128, 30))[:, None] / 16
    b = floats(-128, 127, 48, -32, 11, -13, 100) / 32
    (actual,) = npu.run(model(body, {"a": a, "b": b}), a, b)
    expected = DIVISIONS[body](a, b)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0 if "Div" in body else np.ptp(expected) / 254)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("body", DIVISIONS)
@pytest.mark.parametrize("divisor", [floats(3)[0], floats(3, -7, 10)], ids=["scalar", "vector"])
def test_whole_numbers_stay_whole(reference, body, divisor, activations):
    a = np.arange(-40, 60, dtype=np.float32)[:, None]
    (actual,) = reference.run(model(body, {"a": a}, b=divisor), a, activations=activations)
    np.testing.assert_array_equal(actual, DIVISIONS[body](a, divisor))


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize(
    "body",
    [
        *(f"r = {op}(x) y = Cast<to=6>(r)" for op in ("Floor", "Ceil", "Round", "Sign")),
        "r = Floor(x) y = Equal(r, three)",
        "f = Cast<to=1>(n) q = Div(f, three) r = Floor(q) y = Cast<to=3>(r)",
        "f = Cast<to=1>(n) s = Add(f, three) y = Cast<to=6>(s)",
    ],
)
def test_whole_results_are_exact(npu, body, activations):
    # Far enough from each jump for the rounding of the input, but within one segment of a 16-bit table.
    gap = 0.06 if activations == "int8" else 0.003
    x = (np.arange(-14, 17) / 2 + np.array([[-gap], [gap]])).astype(np.float32)
    inputs = {"x": x} if "(x)" in body else {"n": np.arange(-90, 110, dtype=np.int8)}
    proto, arrays = model(body, inputs, three=3.0), list(inputs.values())
    np.testing.assert_array_equal(
        *npu.check(proto, *arrays, activations=activations).outputs, *run(proto, arrays)
    )


def test_a_remainder_that_is_spelt_out(reference):
    a, b = floats(-128, -3, -1, 2, 5, 127) / 16, floats(1, 255, 200, 230, 180, 3) / 32
    proto = model("q = Div(a, b) f = Floor(q) m = Mul(f, b) y = Sub(a, m)", {"a": a, "b": b})
    assert sqnr_db(np.remainder(a, b), *reference.run(proto, a, b)) > 35


def test_ranges_too_far_apart_are_refused(reference):
    a, b = floats(-1e9, 3e8), floats(1e-3, 2e-3)
    with pytest.raises(UnsupportedModel, match="too far apart"):
        reference.run(model("y = Mod<fmod=1>(a, b)", {"a": a, "b": b}), a, b)


EDGES = {
    "asin": ("y = Asin(x)", np.arcsin, -0.999, 0.999),
    "acos": ("y = Acos(x)", np.arccos, -1, 1),
    "acos of a part": ("y = Acos(x)", np.arccos, -0.37, 1),
    "atanh": ("y = Atanh(x)", np.arctanh, -0.999, 0.999),
    "acosh": ("y = Acosh(x)", np.arccosh, 1, 7.3),
    "log": ("y = Log(x)", np.log, 0.001, 1),
    "shifted log": ("s = Add(x, one) y = Log(s)", np.log1p, -0.999, 2.1),
    "sqrt": ("y = Sqrt(x)", np.sqrt, 0, 9),
    "shifted sqrt": ("s = Sub(one, x) r = Sqrt(s) y = Add(r, one)", lambda x: np.sqrt(1 - x) + 1, -2.3, 1),
    "rsqrt": ("r = Sqrt(x) y = Reciprocal(r)", lambda x: x**-0.5, 0.01, 10),
    "reciprocal": ("y = Reciprocal(x)", np.reciprocal, 0.01, 10),
    "negative reciprocal": ("y = Reciprocal(x)", np.reciprocal, -10, -0.01),
    "sinc": ("s = Sin(x) y = Div(s, x)", lambda x: np.sinc(x / np.pi), 0.001, 5),
}


@pytest.mark.parametrize(("activations", "steps"), [("int8", 127), ("int16", 16383)])
@pytest.mark.parametrize("name", EDGES)
def test_tables_at_the_edge_of_a_domain(npu, name, activations, steps):
    """Each result is one that the function gives for a valid input within a step of the true one."""
    body, function, low, high = EDGES[name]
    x = np.linspace(low, high, 11, dtype=np.float32)
    (actual,) = npu.run(model(body, {"x": x}, one=1.0), x, activations=activations)
    nearby = x + np.array([[-1], [0], [1]]) * max(-low, high) / steps
    with np.errstate(all="ignore"):  # Only int16 has room for results beyond the calibrated ones.
        nearby = function(np.clip(nearby, low, high) if activations == "int8" else nearby)
    nearby = np.where(np.isnan(nearby), nearby[1], nearby)
    slack = np.abs(nearby).max() / (127 if activations == "int8" else 1000)
    np.testing.assert_allclose(actual, np.clip(actual, nearby.min(0), nearby.max(0)), rtol=0, atol=slack)


@pytest.mark.parametrize(
    "name", ["asin", "atanh", "log", "sqrt", "rsqrt", "reciprocal", "negative reciprocal"]
)
def test_16_bit_tables_follow_a_steep_function_at_every_step(reference, name):
    body, function, low, high = EDGES[name]
    step = 2 * max(-low, high) / 32767
    x = np.unique(np.clip(np.arange(-16384, 16385) * step, low, high)).astype(np.float32)
    (actual,) = reference.run(model(body, {"x": x}), x, activations="int16")
    expected = function(x.astype(float))
    # The ends lie between two steps.
    assert np.abs(actual - expected)[1:-1].max() < np.abs(expected).max() / 200


def test_an_edge_that_calibration_keeps_clear_of_costs_nothing(npu):
    def cycles(body, low):
        x = np.linspace(low, 9, 64, dtype=np.float32)
        return npu.check(model(body, {"x": x}), x, activations="int16").metrics["estimated_cycles"]

    assert cycles("y = Log(x)", 1) == cycles("y = Tanh(x)", 1) < cycles("y = Log(x)", 0.01)
