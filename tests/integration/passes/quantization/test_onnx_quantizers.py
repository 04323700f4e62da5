"""ONNX's quantizers, its QLinear ops and its products of integers."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from hilt.harness import UnsupportedModel, connect
from hilt.passes.frontends.load import load
from support import onnx_backend
from support.graphs import checked_stages, model, normal, sqnr_db

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

_NARROW_TYPES = ("e4m3", "e5m2", "float4", "int4", "int2")
BACKEND = [
    name for name in onnx_backend.FOLDERS if any(w in name for w in ("quantize", "qlinear", "integer"))
]


def steps(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("name", BACKEND)
def test_backend(name):
    proto, inputs, expected = onnx_backend.load(name)
    if any(word in name for word in _NARROW_TYPES):
        with pytest.raises(UnsupportedModel):
            connect("tosa-fp").run(proto, *inputs)
    elif re.search(r"qlinearmatmul_\dD_int8", name):
        # The recorded outputs wrap around where the standard, and ONNX Runtime, saturate.
        assert connect("tosa-fp").check(proto, *inputs).compared_with == ("ONNX Runtime",)
    else:
        onnx_backend.assert_outputs_match(connect("tosa-fp").run(proto, *inputs), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("at_run_time", [False, True])
def test_quantize_rounds_as_a_division_does(dtype, at_run_time):
    scale = np.exp(4 * normal(37))
    zero_point = steps(dtype, 37)
    ties = ((steps(dtype, 50, 37) - zero_point.astype(float) + 0.5) * scale).astype(np.float32)
    x = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    x[0, 0, :5] = np.inf, -np.inf, 3e38, -3e38, 0
    limits = np.iinfo(dtype)
    with np.errstate(over="ignore"):
        assert (np.rint(x / scale) != np.rint(x * (1 / scale)))[:, 1:].any()
        expected = np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max).astype(dtype)
    parameters = {"s": scale, "z": zero_point}
    inputs, constants = ({"x": x} | parameters, {}) if at_run_time else ({"x": x}, parameters)
    proto = model("y = QuantizeLinear <axis = -1> (x, s, z)", inputs, **constants)
    np.testing.assert_array_equal(connect("tosa-fp").run(proto, *inputs.values())[0], expected, strict=True)


def test_rounding_survives_the_folding_of_a_layer():
    x = steps(np.int8, 3, 5) / np.float32(8)
    weight = steps(np.int8, 5, 7) / np.float32(64)
    body = "m = MatMul (x, w) q = QuantizeLinear (m, s, z) y = DequantizeLinear (q, s, z)"
    checked_stages(model(body, {"x": x}, w=weight, s=0.5, z=np.int8(3)), [x])


@pytest.mark.parametrize("target", ["tosa-fp", "tosa-int", "corstone-300:model"])
def test_a_half_is_rounded_before_the_zero_point_is_added(target):
    x = np.float32([0.5])
    proto = model("y = QuantizeLinear (x, s, z)", {"x": x}, s=1.0, z=np.uint8(1))
    assert connect(target).check(proto, x).outputs[0].tolist() == [1]


@pytest.mark.parametrize("depth", [64, 1001, 32001])
def test_an_accumulator_is_exact_or_refused(depth):
    x = np.full((1, depth), 255, np.uint8)
    proto = model("y = MatMulInteger (x, w)", {"x": x}, w=np.full((depth, 1), 127, np.int8))
    assert connect("tosa-fp").check(proto, x).outputs[0].item() == {64: 2_072_640}.get(depth, depth * 32385)
    with pytest.raises(UnsupportedModel, match=r"MatMulInteger.*accumulators"):
        connect("tosa-int").run(proto, x)


def test_a_deep_convolution_of_integers_is_exact():
    x, weight = steps(np.uint8, 1, 200, 5, 6), steps(np.int8, 3, 200, 2, 3)
    body = "y = ConvInteger <pads = [1, 0, 0, 2]> (x, w, a, b)"
    proto = model(body, {"x": x}, w=weight, a=np.uint8(250), b=np.int8(-120))
    expected = ReferenceEvaluator(proto).run(None, {"x": x})[0]
    np.testing.assert_array_equal(connect("tosa-fp").check(proto, x).outputs[0], expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_reference_keeps_the_types_of_a_qlinear_op(dtype):
    x = steps(dtype, 3, 64)
    constants = {"s": 0.5, "z": dtype(3), "w": steps(np.int8, 64, 5), "wz": np.int8(0), "t": 512.0}
    proto = model("y = QLinearMatMul (x, s, z, w, s, wz, t, z)", {"x": x}, **constants)
    source = load(proto)
    assert source.framework == "ONNX Runtime"
    limits = np.iinfo(dtype)
    expected = np.clip(np.rint((x - 3.0) @ constants["w"] / 2048) + 3, limits.min, limits.max).astype(dtype)
    np.testing.assert_array_equal(source.run([x])[0], expected, strict=True)


@pytest.mark.parametrize("x", [normal(3, 5, 7), np.zeros((2, 3), np.float32), 9 + normal(4, 5)])
def test_dynamic_quantization(x):
    proto = model("y, s, z = DynamicQuantizeLinear (x)", {"x": x}, "y s z")
    for actual, expected in zip(connect("tosa-fp").run(proto, x), load(proto).run([x]), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("scale", "zero_point", "reason"),
    [
        (np.float32([1, 2, 3]), np.int8([0, 0, 0]), "only weights"),
        (np.float32(1), np.int16(5), "not int16 with zero point 5"),
        (np.float32(1), np.uint16(0), "not uint16"),
    ],
)
def test_an_integer_target_refuses_grids_that_it_lacks(scale, zero_point, reason):
    x = normal(2, 3)
    with pytest.raises(UnsupportedModel, match=reason):
        connect("tosa-int").run(model("y = QuantizeLinear (x, s, z)", {"x": x}, s=scale, z=zero_point), x)


def test_an_integer_target_takes_a_scale_in_a_vector_and_no_zero_point():
    x = normal(2, 3) + 2
    body = "q = QuantizeLinear (x, s) y = DequantizeLinear (q, s)"
    assert connect("tosa-int").check(model(body, {"x": x}, s=np.float32([0.03])), x).sqnr_db == np.inf


_NETWORK = """c = Conv <pads = [1, 1, 1, 1]> (x, w, b)
    l = LeakyRelu <alpha = 0.2> (c)
    s = Sigmoid (c)
    m = Mul (l, s)
    a = Add (m, c)
    k = Concat <axis = 1> (a, l)
    p = AveragePool <kernel_shape = [3, 3], strides = [3, 3]> (k)
    g = GlobalAveragePool (p)
    f = Flatten (g)
    e = Gemm <transB = 1> (f, v, u)
    n = MatMul (e, t)
    y = Softmax (n)"""


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self._left = [{"x": x}]

    def get_next(self):
        return self._left.pop() if self._left else None


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [("QOperator", "QUInt8", True), ("QOperator", "QInt8", False), ("QDQ", "QInt8", True)],
)
def test_what_onnx_runtimes_quantizer_writes(tmp_path, form, activations, per_channel):
    x = normal(2, 3, 9, 15)  # means of an odd count, which are never ties
    shapes = {"w": (4, 3, 3, 3), "b": (4,), "v": (5, 8), "u": (5,), "t": (5, 7)}
    proto = model(_NETWORK, {"x": x}, "y n", **{name: normal(*shape) / 3 for name, shape in shapes.items()})
    proto.opset_import[0].version = 17
    del proto.opset_import[1]
    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        proto,
        path,
        _Samples(x),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
    )
    if form == "QOperator":
        ops = {node.op_type for node in onnx.load(path).graph.node}
        assert {"QGemm", "QLinearAdd", "QLinearConcat", "QLinearConv", "QLinearSoftmax"} <= ops
    expected = load(path).run([x])
    assert sqnr_db(expected[1], connect("tosa-fp").check(path, x).outputs[1]) > 80
    assert connect("corstone-300:model").check(path, x).sqnr_db > 30
