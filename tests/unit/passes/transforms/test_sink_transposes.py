import numpy as np
import pytest

from hilt.passes.frontends.load import load
from hilt.passes.graph.host import to_proto
from hilt.passes.transforms.canonicalise import canonicalise
from hilt.passes.transforms.sink_transposes import sink_transposes
from support.graphs import checked_stages, model, normal, ops, run

X = normal(2, 4, 7, 5)
BETWEEN_LAYERS = [
    "b = Relu(a)",
    "b = Add(a, x)",
    "b = Mul(per_row, a)",
    "s = Sigmoid(a) b = Mul(a, s)",
    "b = Concat<axis=2>(a, x)",
    "b = Pad(a, pads, half)",
    "b = Slice(a, start, stop, axis, step)",
    "b = Tile(a, repeats)",
    "b = Softmax<axis=1>(a)",
    "m = ReduceMean(a, axis) b = Sub(a, m)",
    "b = MaxPool<kernel_shape=[2, 3]>(a)",
    "c = Greater(a, x) b = Where(c, a, half)",
]


@pytest.mark.parametrize("middle", BETWEEN_LAYERS)
def test_a_chain_keeps_one_transpose_at_each_end(middle):
    constants = {"w": normal(4, 4, 1, 1), "w2": normal(6, 4, 2, 1), "per_row": normal(7, 1), "half": 0.5}
    constants |= {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "repeats": [1, 1, 2, 3]}
    constants |= {"start": [4], "stop": [-99], "axis": [3], "step": [-2]}
    proto = model(f"a = Conv(x, w) {middle} y = Conv(b, w2)", {"x": X}, **constants)
    assert ops(checked_stages(proto, [X])["sink_transposes"])["Transpose"] == 2


def test_a_channels_last_model_keeps_none():
    x = normal(2, 7, 5, 3)
    body = "a = Transpose<perm=[0,3,1,2]>(x) b = Conv(a, w) c = Relu(b) y = Transpose<perm=[0,2,3,1]>(c)"
    final = checked_stages(model(body, {"x": x}, w=normal(4, 3, 2, 3)), [x])["sink_transposes"]
    assert ops(final) == {"Conv": 1, "Clip": 1}


def test_moving_axes_of_one_is_a_reshape():
    x = normal(1, 3, 7, 5)
    body = "a = Conv(x, w) b = GlobalAveragePool(a) y = Flatten(b)"
    final = checked_stages(model(body, {"x": x}, w=normal(4, 3, 2, 3)), [x])["sink_transposes"]
    assert ops(final) == {"Transpose": 1, "Conv": 1, "ReduceMean": 1, "Reshape": 1}


@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_transposes_becomes_at_most_one(seed):
    rng = np.random.default_rng(seed)
    steps = [
        f"t{i} = Transpose<perm={rng.permutation(4).tolist()}>(v{i}) v{i + 1} = Tanh(t{i})" for i in range(4)
    ]
    final = checked_stages(model(" ".join(steps), {"v0": X}, "v4"), [X])["sink_transposes"]
    assert ops(final)["Transpose"] <= 1


@pytest.mark.parametrize(("shape", "transposes"), [((), 0), ((1,), 0), ((7,), 2)])
def test_transposes_pass_quantizers_that_have_one_scale(shape, transposes):
    body = """
        a = Transpose<perm=[0,2,3,1]>(x)
        q = QuantizeLinear(a, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        y = Transpose<perm=[0,3,1,2]>(d)
    """
    proto = model(body, {"x": X}, scale=0.02 + normal(*shape) ** 2 / 50, zero=np.full(shape, 3, np.int8))
    graph = load(proto).import_graph([X])
    canonicalise(graph, [X])
    sink_transposes(graph)
    np.testing.assert_array_equal(run(to_proto(graph), [X]), run(proto, [X]))
    assert ops(to_proto(graph))["Transpose"] == transposes
