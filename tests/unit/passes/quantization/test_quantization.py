import numpy as np
import onnx
import pytest

from hilt.harness import connect
from hilt.passes.emit.tosa.fixed_point import multiplier_and_shift
from hilt.passes.quantization.calibrate import Statistics
from support.graphs import INT, model, normal, ops, run, sqnr_db, stages

X = normal(2, 3, 7, 5)


def quantized(proto, *inputs):
    stage = stages(proto, list(inputs), INT)["quantize"]
    onnx.checker.check_model(stage, full_check=True)
    return stage


def parameters(stage, op):
    """The scale of each node of that op, in order."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stage.graph.initializer}
    return [constants[node.input[1]] for node in stage.graph.node if node.op_type == op]


def test_weights_have_a_scale_per_channel():
    weight = normal(4, 3, 3, 2) * np.float32([1, 1e-2, 1e-4, 10]).reshape(4, 1, 1, 1)
    stage = quantized(model("y = Conv(x, w)", {"x": X}, w=weight), X)
    wanted = np.abs(weight).max(axis=(1, 2, 3)) / 127
    assert any(s.shape == (4,) and np.allclose(s, wanted) for s in parameters(stage, "DequantizeLinear"))


def test_an_activation_is_fused_with_its_layer():
    proto = model("c = Conv(x, w) y = Relu(c)", {"x": X}, w=normal(4, 3, 3, 2))
    stage = quantized(proto, X)
    producers = {node.output[0]: node.op_type for node in stage.graph.node}
    assert [producers[node.input[0]] for node in stage.graph.node if node.op_type == "Clip"] == ["Conv"]
    assert sqnr_db(*run(proto, [X]), *run(stage, [X])) > 35


def test_data_movement_shares_one_range():
    body = "a = Transpose<perm=[3,1,0,2]>(x) b = Reshape(a, shape) c = Concat<axis=0>(b, z) y = Pad(c, pads)"
    inputs = {"x": X, "z": 3 * normal(4, 7)}
    stage = quantized(model(body, inputs, shape=[-1, 7], pads=[1, 0, 0, 2]), *inputs.values())
    assert len({float(scale) for scale in parameters(stage, "QuantizeLinear")}) == 1


def test_an_activation_of_many_nodes_is_rounded_once():
    proto = model('y = Gelu<approximate="tanh">(x)', {"x": X})
    stage = quantized(proto, X)
    assert ops(stage)["QuantizeLinear"] == 2
    assert sqnr_db(*run(proto, [X]), *run(stage, [X])) > 38


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv<pads=[1,0,2,1], strides=[2,1]>(x, w, b) y = Clip(c, low, high)",
        "c = Sigmoid(x) y = Sub(x, c)",
        "c = Tanh(x) d = ReduceMean(x, axes) y = Mul(c, d)",
        "y = Softmax<axis=2>(x)",
        "y = AveragePool<kernel_shape=[3,4]>(x)",
    ],
)
def test_the_integer_program_computes_what_the_quantized_graph_says(body):
    constants = {"w": normal(4, 3, 3, 2), "b": normal(4), "low": -1.0, "high": 2.0, "axes": [1, 3]}
    proto = model(body, {"x": X}, **constants)
    stage = quantized(proto, X)
    with connect("tosa-int") as target:
        [actual] = target.run(proto, X)
    step = parameters(stage, "DequantizeLinear")[-1]
    # The two round ties, and the rare value within float32's error of one, to different sides.
    assert np.abs(np.rint((actual - run(stage, [X])[0]) / step)).max() <= 1


def test_clipping_outliers_lowers_the_error():
    values = normal(200_000)
    seen = Statistics(may_clip=True).add(values)

    def error(span):
        step = (span.high - span.low) / 255
        return np.mean((np.rint(np.clip(values, span.low, span.high) / step) * step - values) ** 2)

    assert error(seen.best_range(255)) < 0.9 * error(seen.whole_range())


def test_the_range_of_many_samples_is_that_of_all_their_values():
    values, seen = normal(2000, 500), Statistics(may_clip=True)
    for sample in values:
        seen.add(sample)
    merged, at_once = seen.best_range(255), Statistics(may_clip=True).add(values).best_range(255)
    assert (merged.low, merged.high) == pytest.approx((at_once.low, at_once.high), rel=0.02)


def test_infinities_enter_no_range():
    span = Statistics().add(np.float32([-np.inf, -2, 3, np.inf, np.nan])).whole_range()
    assert (span.low, span.high) == (-2, 3)


@pytest.mark.parametrize("bits", [16, 32])
def test_multipliers_use_all_their_bits(bits):
    for factor in [*np.exp(np.random.default_rng(0).uniform(-20, 8, 500)), 1.0, 1 - 2.0**-40]:
        multiplier, shift = map(int, multiplier_and_shift(factor, bits))
        assert 2 ** (bits - 2) <= multiplier < 2 ** (bits - 1)
        assert multiplier / 2**shift == pytest.approx(factor, rel=2.0 ** (1 - bits))
