"""PaddlePaddle's quantizers. The vectors are what paddlepaddle 3.3.1 gives."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from hilt.harness import UnsupportedModel, connect
from hilt.passes.base.errors import InputError
from hilt.passes.frontends.load import load
from support.graphs import model, normal, run, stages

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

BFLOAT16 = ir.DataType.BFLOAT16.numpy()
REAL = np.float32([-300, -2.5, -0.5, 0.5, 1.5, 2.5, 300])
UNSIGNED, SIGNED = np.uint8([0, 60, 128, 200, 255]), np.int8([-128, -1, 0, 5, 127])
INTEGER_TARGETS = ["tosa-int", "corstone-300:model"]

ODD_SHIFT = [
    ("quantize <is_negative_input = 1, Shift = 1.0>", REAL, np.uint8([0, 0, 0, 2, 2, 4, 255])),
    ("quantize <scale = 1.0, shift = 1.0>", np.float32([0.5]), np.uint8([2])),
]
VECTORS = [
    ("quantize", REAL, np.uint8([0, 0, 0, 0, 2, 2, 255])),
    ('quantize <output_format = "nonsense">', REAL, np.uint8([0, 0, 0, 0, 2, 2, 255])),
    ("quantize <Shift = -0.5>", REAL, np.uint8([0, 0, 0, 0, 2, 2, 255])),
    ("quantize <is_negative_input = 1>", REAL, np.int8([-128, -2, 0, 0, 2, 2, 127])),
    ("quantize <is_negative_input = 1, Shift = 0.9>", REAL, np.int8([-128, -2, 0, 0, 2, 2, 127])),
    ("quantize <is_negative_input = 1, Scale = -1.0>", REAL, np.int8([127, 2, 0, 0, -2, -2, -128])),
    ("quantize <Scale = 2.0, Shift = 128.0>", REAL, np.uint8([0, 123, 127, 129, 131, 133, 255])),
    ("quantize <scale = 2, Scale = 2.0, shift = 128>", REAL, np.uint8([0, 123, 127, 129, 131, 133, 255])),
    ("dequantize <Scale = 2.0, Shift = 128.0>", UNSIGNED, np.float32([-64, -34, 0, 36, 63.5])),
    ("dequantize <scale = 2.0, shift = 3.0>", SIGNED, np.float32([-65.5, -2, -1.5, 1, 62])),
    ("requantize <Shift_in = 128.0, Shift_out = 60.0>", UNSIGNED, UNSIGNED),
    ("requantize <shift_in = 0.0, shift_out = 2.5>", UNSIGNED, np.uint8([3, 63, 131, 203, 255])),
    ("requantize <Scale_in = 2.0, Shift_in = 0.0, Shift_out = 0.0>", SIGNED, np.int8([-64, 0, 0, 2, 64])),
    ("requantize <shift_in = 0.0, shift_out = 128.0>", SIGNED, np.uint8([0, 127, 128, 133, 255])),
]


def paddle(call, x, body="y = hilt.{} (x)"):
    proto = model(body.format(call), {"x": x})
    proto.graph.output[0].ClearField("type")
    return proto


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("call", "x", "expected"), VECTORS + ODD_SHIFT)
def test_definition_and_float_target(call, x, expected):
    proto = paddle(call, x)
    source = load(proto)
    assert source.framework == "ONNX Runtime"
    assert_same(source.run([x])[0], expected)
    assert_same(connect("tosa-fp").run(proto, x)[0], expected)


@pytest.mark.parametrize("target", INTEGER_TARGETS)
@pytest.mark.parametrize(("call", "x", "expected"), VECTORS)
def test_integer_targets(target, call, x, expected):
    assert_same(connect(target).check(paddle(call, x), x).outputs[0], expected)


def test_an_odd_shift_moves_only_ties_on_an_integer_target():
    x = np.float32([0.5, 0.49, 0.51, 1.49, 7])
    proto = paddle("quantize <shift = 1.0>", x)
    assert_same(load(proto).run([x])[0], np.uint8([2, 1, 2, 2, 8]))
    assert_same(connect("tosa-int").run(proto, x)[0], np.uint8([1, 1, 2, 2, 8]))


@pytest.mark.parametrize("target", ["tosa-fp", *INTEGER_TARGETS])
@pytest.mark.parametrize(
    "call",
    [
        "requantize <scale_in = 3.0, scale_out = 1.7, shift_in = 20.0, shift_out = 77.0>",
        "requantize <scale_in = 2.0, scale_out = -1.0, shift_in = 9.0, shift_out = 130.5>",
        "dequantize <scale = -4.0, shift = 7.0>",
    ],
)
def test_every_step_is_exact(target, call):
    x = np.arange(256, dtype=np.uint8).reshape(8, 32)
    proto = paddle(call, x)
    assert_same(connect(target).run(proto, x)[0], load(proto).run([x])[0])


def test_every_stage_is_a_valid_model():
    x = normal(2, 3, 5)
    body = """q = hilt.quantize <Scale = 40.0, Shift = 128.0> (x)
        r = hilt.requantize <Scale_in = 40.0, Scale_out = 20.0, Shift_in = 128.0, Shift_out = 100.0> (q)
        d = hilt.dequantize <Scale = 20.0, Shift = 100.0> (r)
        y = Relu (d)"""
    proto = model(body, {"x": x})
    source = load(proto)
    np.testing.assert_allclose(source.run([x])[0], np.maximum(x, 0), atol=0.04)
    for stage in stages(proto, [x]).values():
        onnx.checker.check_model(stage)
        assert_same(run(stage, [x])[0], source.run([x])[0])


def test_an_old_opset_has_a_reference():
    proto = paddle("quantize", REAL, "r = Relu (x) y = hilt.{} (r)")
    proto.opset_import[0].version = 11
    assert_same(connect("tosa-fp").check(proto, REAL).outputs[0], VECTORS[0][2])


def test_bfloat16_is_scaled_and_rounded_to_even():
    ties = (np.arange(256, 512, dtype=np.float32) + np.float32([[0], [0.001], [-0.001]])).ravel()
    x = np.concatenate([ties, -ties * 2**-40, ties * 2**115, normal(99), np.float32([np.inf, 0, 1.7e38])])
    expected = (x * 2).astype(BFLOAT16)
    proto = paddle("quantize <bfloat16 = 1, scale = 2.0>", x)
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    assert_same(connect("tosa-fp").check(proto, x).outputs[0], expected)
    with pytest.raises(UnsupportedModel, match="no bfloat16"):
        connect("tosa-int").run(proto, x)


def test_bfloat16_goes_through_all_three():
    x = normal(3, 7)
    body = """q = hilt.quantize <bfloat16 = 1> (x)
        r = hilt.requantize <scale_out = 3.0, shift_in = 0.0, shift_out = 0.0> (q)
        y = hilt.dequantize <scale = 4.0> (r)"""
    expected = (x.astype(BFLOAT16).astype(np.float32) * 3).astype(BFLOAT16).astype(np.float32) / 4
    assert_same(connect("tosa-fp").check(model(body, {"x": x}), x).outputs[0], expected)


@pytest.mark.parametrize(
    ("call", "x", "message"),
    [
        ("quantize <Scale = 0.0>", REAL, "'Scale' must not be 0"),
        ("quantize <Shift = 256.0>", REAL, "'shift' must be from 0 to 255"),
        ("quantize <Shift = -1.0>", REAL, "'shift' must be from 0 to 255"),
        ("quantize <scael = 2.0>", REAL, "unknown attribute 'scael'"),
        ("quantize <scale = 2.0, Scale = 3.0>", REAL, "'Scale' and 'scale' disagree"),
        ("quantize <scale = [2.0, 3.0]>", REAL, "'scale' must be one finite number"),
        ("quantize <scale: float = @outer>", REAL, "attribute 'scale' is missing"),
        ("quantize", SIGNED, "must be float32, not int8"),
        ("dequantize <scale = 0.0>", SIGNED, "'scale' must not be 0"),
        ("dequantize <bfloat16 = 1>", SIGNED, "unknown attribute 'bfloat16'"),
        ("dequantize", REAL, "must be int8, uint8 or bfloat16"),
        ("requantize <Scale_out = 0.0>", UNSIGNED, "'Scale_out' must not be 0"),
        ("requantize", SIGNED, "'shift_in', which is 1 if missing, must be 0 for int8"),
    ],
)
def test_errors_name_the_op_and_the_attribute(call, x, message):
    with pytest.raises(InputError, match=f"hilt.{call.split()[0]} 'y_node': .*{message}"):
        connect("tosa-fp").check(paddle(call, x), x)
