"""Small situations that went wrong in other tools.

The cases of transposed convolutions, cosine similarity, RMS norm and quantizers are with their passes.
"""

import numpy as np
import pytest

from hilt.harness import connect
from support.graphs import model, normal, run

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")


@pytest.fixture(params=["tosa-int", "corstone-300:model"])
def target(request):
    with connect(request.param) as connected:
        yield connected


def test_a_relu_still_clamps_when_it_feeds_a_sum_with_negatives(target):
    x = normal(1, 8, 4)
    body = """
        c = Conv<pads=[1,1]>(x, w, b) r = Relu(c) t = Transpose<perm=[0,2,1]>(r)
        l = MatMul(t, w2) s = Add(t, l) y = Transpose<perm=[0,2,1]>(s)
    """
    proto = model(body, {"x": x}, w=normal(8, 8, 3), b=normal(8) - 3, w2=normal(8, 8))
    assert run(proto, [x])[0].min() < 0
    assert target.check(proto, x).sqnr_db > 35


def test_a_clamp_that_shares_a_range_with_negatives_sits_at_the_zero_point(target):
    x = np.random.default_rng(0).uniform(-1, 1, (1, 4, 8, 8)).astype(np.float32)
    body = "c = Conv<pads=[1,1,1,1]>(x, w) h = Clip(c, low, high) y = Concat<axis=1>(x, h)"
    proto = model(body, {"x": x}, w=normal(4, 4, 3, 3), low=0.0, high=6.0)
    result = target.check(proto, x)
    assert result.outputs[0][:, 4:].min() == 0
    assert result.outputs[0][:, :4].min() < -0.9
    assert result.sqnr_db > 35


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_bias_does_not_overflow_under_tiny_weights(target, activations):
    x = normal(1, 3, 5, 4)
    proto = model("y = Conv(x, w, b)", {"x": x}, w=1e-9 * normal(2, 3, 3, 3), b=np.float32([5, -4.5]))
    [actual] = target.check(proto, x, activations=activations).outputs
    np.testing.assert_allclose(actual, np.broadcast_to([[[5]], [[-4.5]]], actual.shape), atol=9.5 / 255 / 2)


def test_a_depthwise_filter_near_zero_reads_its_bias(target):
    x, weight = normal(1, 4, 8, 8), normal(4, 1, 5, 5) / 5
    weight[2] *= 1e-10
    proto = model("y = Conv<group=4>(x, w, b)", {"x": x}, w=weight, b=np.float32([0, 0, 1, 0]))
    [actual] = target.check(proto, x).outputs
    np.testing.assert_allclose(actual[0, 2], 1, atol=np.ptp(actual) / 255 / 2)


@pytest.mark.parametrize("size", [17, 19])
def test_an_int16_average_of_the_largest_value_is_that_value(target, size):
    x = np.full((1, 2, size, size), 32767, np.int16)
    body = (
        "f = DequantizeLinear(x, s, z) a = AveragePool<kernel_shape=[17,17]>(f) y = QuantizeLinear(a, s, z)"
    )
    [actual] = target.check(model(body, {"x": x}, s=0.001, z=np.int16(0)), x).outputs
    assert (actual == 32767).all()
