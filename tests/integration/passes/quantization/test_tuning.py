"""What the quantizer learns from calibration beyond ranges, judged on other data by ONNX Runtime."""

import tracemalloc

import numpy as np
import onnx
import pytest

from hilt.harness import connect
from hilt.passes.graph.host import deserialized
from hilt.passes.quantization import moments
from support.graphs import INT, model, normal, run, sqnr_db, stages
from support.lowering import prepare

LAYERS = {
    "linear": ("MatMul(x, w)", (1, 200), (200, 16)),
    "rows": ("MatMul(x, w)", (2, 7, 70), (70, 9)),
    "dense": ("Conv<pads=[1,0,1,2], strides=[2,1]>(x, w)", (1, 12, 9, 11), (8, 12, 3, 3)),
    "depthwise": ("Conv<group=6, dilations=[2,1], pads=[2,1,2,1]>(x, w)", (1, 6, 12, 13), (12, 1, 3, 3)),
    "one axis": ("Conv<strides=[2]>(x, w)", (2, 9, 31), (7, 9, 5)),
    "three axes": ("Conv<pads=[1,0,0,1,0,0]>(x, w)", (1, 4, 5, 6, 7), (5, 4, 3, 2, 2)),
}


def correlated(count, shape, seed):
    """As activations are: off zero, and alike within a sample."""
    return 1 + normal(count, *[1] * len(shape), seed=seed) + 0.2 * normal(count, *shape, seed=seed)


def held_out_db(proto, calibration, others, **options):
    with connect("tosa-int") as target:
        net = target.deploy(proto, others[0], calibration=calibration, **options)
        return sqnr_db([run(proto, [x])[0] for x in others], [net.run(x)[0] for x in others])


def stored_weights(proto, calibration):
    graph = onnx.load_from_string(
        prepare(proto, [calibration[0]], calibration, INT).lowering.graphs.quantized
    )
    arrays = map(onnx.numpy_helper.to_array, graph.graph.initializer)
    return [array for array in arrays if array.dtype == np.int8 and array.ndim > 1]


@pytest.mark.parametrize("layer", LAYERS)
def test_weights_that_are_rounded_for_the_data_lose_less(layer):
    body, shape, kernel = LAYERS[layer]
    calibration, others = correlated(64, shape, 1), correlated(8, shape, 2)
    proto = model(f"y = {body}", {"x": others[0]}, w=normal(*kernel))
    widest = [np.abs(calibration).max(axis=0)]  # one sample gives ranges alone
    plain, tuned = (held_out_db(proto, each, others, activations="int16") for each in (widest, calibration))
    assert tuned > plain + 6


def test_the_mean_error_goes_into_the_bias():
    calibration, others = 3 + normal(64, 1, 200, seed=1) / 10, 3 + normal(8, 1, 200, seed=2) / 10
    proto = model("y = MatMul(x, w)", {"x": others[0]}, w=normal(200, 16))
    plain, tuned = (
        held_out_db(proto, each, others, activations="int16") for each in (calibration[:1], calibration)
    )
    assert tuned > plain + 20


@pytest.mark.parametrize("layer", LAYERS)
def test_windows_are_what_the_weights_meet(layer, monkeypatch):
    monkeypatch.setattr(moments, "_WINDOWS_A_SAMPLE", 10_000)
    body, shape, kernel = LAYERS[layer]
    proto = model(f"y = {body}", {"x": (x := normal(*shape))}, w=normal(*kernel))
    graph = deserialized(prepare(proto, [x], None, INT).lowering.graphs.in_float).graph
    (node,) = moments.tunable_layers(graph)
    expected, weight = run(proto, [x])[0], node.inputs[1].const_value.numpy()
    if "Conv" in body:
        x, expected = np.moveaxis(x, 1, -1), np.moveaxis(expected, 1, -1)
    windows = moments._windows(node, x.reshape(node.inputs[0].shape.numpy()), None)
    sums = windows @ weight.reshape(len(windows), -1, windows.shape[-1]).swapaxes(1, 2)
    np.testing.assert_allclose(sums.swapaxes(0, 1).reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("count", [2, 3, 8, 64])
def test_few_samples_of_plain_noise_do_no_harm(count):
    calibration, others = normal(count, 1, 300, seed=1), normal(40, 1, 300, seed=2)
    proto = model("y = MatMul(x, w)", {"x": others[0]}, w=normal(300, 40))
    calibration[0] *= 2
    plain, tuned = (
        held_out_db(proto, each, others, activations="int16") for each in (calibration[:1], calibration)
    )
    assert tuned > plain - 0.5


def test_the_checked_input_never_reaches_the_weights():
    calibration, (a, b) = correlated(16, (1, 50), 1), correlated(2, (1, 50), 2)
    proto = model("y = MatMul(x, w)", {"x": a}, w=(weight := normal(50, 4)))
    assert prepare(proto, [a], calibration, INT).segment == prepare(proto, [b], calibration, INT).segment
    nearest = np.rint(weight / (np.abs(weight).max(axis=0) / 127)).T
    np.testing.assert_array_equal(stored_weights(proto, [a]), [nearest])
    np.testing.assert_array_equal(*(stored_weights(proto, [x, *calibration]) for x in (a, b)))


def test_shared_weights_stay_equal():
    calibration = correlated(16, (1, 40), 1)
    proto = model("a = MatMul(x, w) b = Relu(a) y = MatMul(b, w)", {"x": calibration[0]}, w=normal(40, 40))
    np.testing.assert_array_equal(*stored_weights(proto, calibration))


def test_weights_that_the_model_has_quantized_are_kept():
    calibration = correlated(16, (1, 20), 1)
    steps = np.random.default_rng(0).integers(-90, 90, (20, 5), dtype=np.int8)
    proto = model("w = DequantizeLinear(q, s) y = MatMul(x, w)", {"x": calibration[0]}, q=steps, s=0.01)
    np.testing.assert_array_equal(stored_weights(proto, calibration), [steps.T])


def unbalanced(between):
    """Its channels differ a thousandfold, and the next layer makes up for that."""
    sizes = np.geomspace(1e-3, 1, 24, dtype=np.float32)
    weights = {"v": normal(10, 24) * sizes / 3, "w": normal(24, 6) / sizes[:, None], "zero": 0.0, "six": 6.0}
    return model(f"a = MatMul(x, v) b = {between} y = MatMul(b, w)", {"x": normal(5, 10)}, **weights)


@pytest.mark.parametrize("between", ["Relu(a)", "Identity(a)"])
def test_equalising_gives_narrow_channels_their_steps(between):
    proto, calibration, others = unbalanced(between), normal(32, 5, 10), 0.7 * normal(8, 5, 10, seed=1)
    assert held_out_db(proto, calibration[:8], others) < 10
    assert held_out_db(proto, calibration, others) > 28
    equalised = stages(proto, [others[0]], INT, list(calibration[:, None]))["equalise"]
    far_out = [100 * others[0]]
    assert sqnr_db(run(proto, far_out), run(equalised, far_out)) > 100


def test_nothing_is_equalised_across_a_relu6():
    found = stages(unbalanced("Clip(a, zero, six)"), [normal(5, 10)], INT, list(normal(32, 1, 5, 10)))
    assert found["equalise"] == found["saturate_masks"]


@pytest.mark.parametrize("fallback", [None, "host"])
def test_memory_does_not_grow_with_the_samples(fallback):
    x = normal(1, 4, 64, 64)
    middle = "d = Det(a) e = Unsqueeze(d, axes) f = Tanh(e) b = Add(a, f)" if fallback else "b = Tanh(a)"
    proto = model(f"a = Conv(x, w) {middle} y = Conv(b, w)", {"x": x}, w=normal(4, 4, 1, 1) / 30, axes=[2, 3])

    def peak(count):
        tracemalloc.start()
        try:
            samples = (normal(*x.shape, seed=seed) for seed in range(count))
            target.deploy(proto, x, calibration=samples, fallback=fallback)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with connect("tosa-int") as target:
        peak(2)
        assert peak(500) - peak(150) < 350 * x.nbytes / 10
