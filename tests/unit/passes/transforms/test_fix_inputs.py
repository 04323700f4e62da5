"""An input becomes a constant where it gives a shape, and never where it is data."""

import numpy as np
import pytest

from hilt.harness import UnsupportedModel
from support.decompose import assert_preserved
from support.graphs import FP, model, normal
from support.lowering import prepare

X = normal(6, 5)
CONSTANTS = {"zero": [0], "one": [1], "limit": np.int64(50)}


def ports(body, inputs, **constants):
    """The inputs that the device reads."""
    assert_preserved(body, inputs, **constants)
    job = prepare(model(body, inputs, **constants), list(inputs.values()), None, FP)
    return [port.name for port in job.segment.inputs]


def doubling(kind, results="y"):
    """Doubles `v`, and `x` if there are two results, until the sum of `v` reaches the limit."""
    test = """{0}1 = Cast<to=7>({1}) {0}2 = Reshape({0}1, flat)
        {0}3 = ReduceSum<keepdims=0>({0}2) {0} = Less({0}3, limit)"""
    x, s, t, step = (
        (", x", ", float[6,5] r", ", float[6,5] u", "u = Add(r, r)") if "," in results else [""] * 4
    )
    return f"""{test.format("go", "v")}
        {results} = Loop("", go, v{x}) <body = step (int64 i, bool c, {kind} s{s}) => (bool d, {kind} t{t}) {{
            t = Add(s, s) {step} {test.format("d", "t")}
        }}>"""


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("float[3]", np.float32([1, 2, 3])),
        ("int64[3]", np.int64([1, 2, 3])),
        ("float", np.array(2, np.float32)),
        ("int64", np.array(2)),
    ],
)
def test_data_that_stops_a_loop_is_refused(kind, value):
    with pytest.raises(UnsupportedModel, match="when it stops depends on the model's data"):
        prepare(model(doubling(kind), {"v": value}, flat=[-1], **CONSTANTS), [value], None, FP)


@pytest.mark.parametrize(
    ("kind", "value"), [("float[2]", np.float32([1, 2])), ("int64[2]", np.int64([1, 2]))]
)
def test_so_it_is_where_the_loop_has_other_work(kind, value):
    proto = model(doubling(kind, "w, y"), {"v": value, "x": X}, flat=[-1], **CONSTANTS)
    with pytest.raises(UnsupportedModel, match="when it stops depends on the model's data"):
        prepare(proto, [value, X], None, FP)


def test_a_counter_fixes_the_steps_of_a_loop():
    assert ports(doubling("int64", "w, y"), {"v": np.array(7), "x": X}, flat=[-1], **CONSTANTS) == ["x"]


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("n = ArgMax(v) y = Slice(v, zero, n)", np.float32([1, 2, 9, 3])),
        ("n = ReduceSum(v) y = ConstantOfShape(n)", np.int64([1, 2, 1])),
    ],
)
def test_data_that_gives_a_size_is_refused(body, value):
    with pytest.raises(UnsupportedModel, match="the model's data"):
        prepare(model(body, {"v": value}, **CONSTANTS), [value], None, FP)


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("s = Slice(x, zero, v) f = Cast<to=1>(v) y = Div(s, f)", np.int64([4])),
        ("w = Add(v, v) n = ReduceMax(w) y = Slice(w, zero, n)", np.int64([1, 0, -4, 1])),
        ("n = Cast<to=7>(v) m = Slice(n, zero, one) y = Slice(v, zero, m)", np.float32([2, 7.5, 1])),
    ],
)
def test_other_readers_of_a_fixed_input_get_it_at_run_time(body, value):
    assert "v" in ports(body, {"x": X, "v": value}, **CONSTANTS)


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("y = Reshape(x, v)", np.int64([3, 10])),
        ('y = Resize(x, "", v)', np.float32([2, 3])),
        (
            's = Shape(x) f = Cast<to=1>(s) g = Mul(f, v) n = Cast<to=7>(g) y = Resize(x, "", "", n)',
            np.float32([2]),
        ),
        ("n = ReduceMax(v) y = Slice(x, zero, n)", np.int64([2, 4, 1])),
    ],
)
def test_shapes_scales_and_lengths_are_fixed(body, value):
    assert ports(body, {"x": X, "v": value}, **CONSTANTS) == ["x"]
