import itertools

import numpy as np
import pytest

from hilt.passes.base.errors import InputError
from hilt.passes.frontends import samples as samples_module
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.made_up import random_inputs
from hilt.passes.frontends.samples import conform_calibration
from support.onnx_files import parse


def taking(signature):
    return load(parse(f"g ({signature}) => (float y) {{ y = Constant<value_float = 1.0>() }}"))


@pytest.mark.parametrize(
    ("signature", "value", "dtype"),
    [
        ("float[2] x", np.array([0.5, -np.inf]), "float32"),
        ("float[2] x", np.array([0.5, 2], ">f4"), "float32"),
        ("float[N,2] x", np.arange(6).reshape(2, 3).T, "float32"),
        ("int8[2] x", np.array([-128, 127]), "int8"),
        ("int64[1] x", np.array([5], "i4"), "int64"),
        ("float x", 2.5, "float32"),
        ("bool x", True, "bool"),
    ],
)
def test_conversions(signature, value, dtype):
    (array,) = conform_inputs(taking(signature), [value])
    assert isinstance(array, np.ndarray)
    assert array.flags.c_contiguous
    np.testing.assert_array_equal(array, np.asarray(value).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("signature", "values", "message"),
    [
        ("float[2] x", [], r"takes 1 input\(s\) \('x' float32\[2\]\) but got 0"),
        ("float[N,2] x", [np.ones((2, 3))], r"\[2, 3\] but the model takes \[\?, 2\]"),
        ("float[1,2] x", [np.ones(2)], "add the batch axis"),
        ("float[1] x", [np.ones(1, "u1")], "is uint8 but the model takes float32"),
        ("int8[1] x", [np.ones(1)], "is float64 but the model takes int8"),
        ("int8[1] x", [np.array([128])], "holds 128"),
        ("uint64[1] x", [np.array([-1])], "holds -1"),
        ("float[1] x", [np.array([2**24 + 1])], "does not fit"),
        ("float[1] x", [np.array([1e300])], "does not fit"),
        ("float[1] x", [np.array([1e-300])], "does not fit"),
        ("float x", ["cat.png"], "not an array of numbers"),
        ("float x", [None], "not an array of numbers"),
        ("float[1,2] x", [(np.ones(2),)], "tuple of arrays"),
    ],
)
def test_bad_inputs(signature, values, message):
    with pytest.raises(InputError, match=message):
        conform_inputs(taking(signature), values)


def calibrate(calibration, signature="float[1,2,3] x"):
    source = taking(signature)
    return conform_calibration(source, calibration, random_inputs(source, np.random.default_rng(0)))


DATA = np.arange(24.0).reshape(4, 2, 3)


def reusing_one_buffer():
    buffer = np.empty((1, 2, 3), "f4")
    for row in DATA:
        buffer[:] = row
        yield buffer


@pytest.mark.parametrize(
    "calibration",
    [DATA, DATA[:, None], list(DATA), [(DATA[:3],), [DATA[3:]]], reusing_one_buffer()],
    ids=["batch", "stack", "no batch axis", "uneven batches", "generator"],
)
def test_forms_of_calibration(calibration):
    samples = np.array(calibrate(calibration))
    np.testing.assert_array_equal(samples, DATA.astype("f4").reshape(4, 1, 1, 2, 3), strict=True)


def test_a_batch_shares_an_input_that_has_none():
    samples = calibrate([(DATA, -np.inf)], "float[2,2,3] x, float mask")
    assert [(x[0, 0, 0], mask.shape, mask) for x, mask in samples] == [(0, (), -np.inf), (12, (), -np.inf)]


def test_the_inputs_calibrate_by_default():
    x = np.ones(2, "f4")
    np.testing.assert_array_equal(conform_calibration(taking("float[2] x"), None, [x]), [[x]])
    with pytest.raises(InputError, match=r"input 'x'.*NaN"):
        conform_calibration(taking("float[2] x"), None, [x * np.nan])


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (iter(()), "no samples"),
        (DATA[:0], r"sample 0 has shape \[0, 2, 3\]"),
        ([DATA, DATA * np.nan], "sample 1 holds NaN"),
        ([DATA[0].T], r"sample 0 has shape \[3, 2\]"),
        ([(DATA, 7)], "without labels"),
        ({"x": DATA}, "of type dict"),
        (5, "of type int"),
        (itertools.repeat(DATA), "more than 50 samples"),
    ],
)
def test_bad_calibration(calibration, message, monkeypatch):
    monkeypatch.setattr(samples_module, "MAX_CALIBRATION_SAMPLES", 50)
    with pytest.raises(InputError, match=message):
        calibrate(calibration)


def test_random_inputs():
    graph = """g (float[N,3] table, int64[50] i, bool[50] b, int8[999] q, float[4,3] rows) => (float[50,3] y)
        { y = Gather(rows, i) }"""
    source = load(parse(graph))
    x, i, b, q, _ = arrays = random_inputs(source, np.random.default_rng(0))
    assert [array.dtype for array in arrays] == [spec.dtype for spec in source.inputs]
    assert (x.shape, set(i), set(b)) == ((1, 3), {0, 1, 2, 3}, {False, True})
    assert (q.min(), q.max()) == (-128, 127)
