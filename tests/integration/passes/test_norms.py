"""Cosine similarity and the normalization layers, against PyTorch."""

import numpy as np
import pytest

from hilt.harness import connect
from hilt.passes.frontends.load import load
from hilt.passes.graph.host import to_proto
from hilt.passes.pipeline import lower
from support.graphs import FP, model, normal, ops, run, sqnr_db

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(params=["tosa-fp", "tosa-int", "corstone-300:model"])
def target(request):
    with connect(request.param) as connected:
        yield connected


COSINES = {
    "dim_0": ({"dim": 0}, normal(4, 4), normal(4, 4, seed=1)),
    "last_dim": ({"dim": -1}, normal(2, 3, 4), normal(2, 3, 4, seed=1)),
    "middle_dim": ({"dim": 1}, normal(2, 7, 3, 5), normal(2, 7, 3, 5, seed=1)),
    "below_eps": ({"eps": 1e-6}, 1e-7 * normal(5, 8), 1e-7 * normal(5, 8, seed=1)),
    "around_eps": ({"eps": 2.0}, normal(9, 4), normal(9, 4, seed=1)),
    "broadcast_along_dim": ({}, normal(2, 1), normal(2, 4)),
    "broadcast_across": ({"dim": 2}, normal(3, 1, 6), normal(5, 6)),
    "long_vectors": ({}, normal(6, 3000), normal(6, 3000) + normal(6, 3000, seed=1)),
}


@pytest.mark.parametrize("name", COSINES)
def test_cosine_similarity(target, name):
    options, x, y = COSINES[name]
    assert target.check(nn.CosineSimilarity(**options), x, y).sqnr_db > 30


@pytest.mark.parametrize("name", COSINES)
def test_cosine_similarity_decomposes_to_the_same_function(name):
    options, x, y = COSINES[name]
    module, found = nn.CosineSimilarity(**options), {}
    graph = load(module).import_graph([x, y])
    lower(graph, [x, y], [[x, y]], FP, lambda step, graph: found.update({step: to_proto(graph)}))
    assert ops(found["canonicalise"]) == {"CosineSimilarity": 1}
    assert ops(found["decompose"])["Normalize"] == 2
    expected = module(torch.from_numpy(x), torch.from_numpy(y)).numpy()
    for step, stage in found.items():
        np.testing.assert_allclose(*run(stage, [x, y]), expected, atol=1e-6, err_msg=step, strict=True)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", [*COSINES, "parallel", "short_and_long", "longest", "too_long"])
@pytest.mark.parametrize("npu", ["corstone-300:model", "corstone-320:model"])
def test_cosine_similarity_on_an_npu(npu, name, activations):
    x, lengths = normal(8, 40), np.float32(0.7) ** np.arange(8, dtype=np.float32)[:, None]
    more = {
        "parallel": ({}, np.sign(x), np.sign(x) * np.sign(x[:, :1])),
        "short_and_long": ({}, x * lengths, (x + normal(8, 40, seed=1)) * lengths[::-1]),
        "longest": ({}, np.sign(normal(3, 1023)), np.sign(normal(3, 1023) + normal(3, 1, seed=2))),
        "too_long": (
            {},
            np.sign(normal(3, 20000)),
            np.sign(normal(3, 20000) + normal(3, 1, seed=2)),
        ),
    }
    options, x, y = (COSINES | more)[name]
    with connect(npu) as target:
        result = target.check(nn.CosineSimilarity(**options), x, y, activations=activations)
    assert result.sqnr_db > (30 if activations == "int8" else 55)


def test_a_zero_row_harms_no_other(target):
    x, y = normal(16, 24), normal(16, 24, seed=1)
    x[3] = 0
    module = nn.CosineSimilarity()
    [actual] = target.run(module, x, y)
    assert actual[3] == 0
    assert sqnr_db(module(torch.from_numpy(x), torch.from_numpy(y)), actual) > 34


def with_random_parameters(layer):
    torch.manual_seed(0)
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return layer


LAYERS = {
    "layer": nn.LayerNorm(5),
    "layer_of_two_axes": nn.LayerNorm((7, 5)),
    "group": nn.GroupNorm(3, 6),
    "instance": nn.InstanceNorm2d(6, affine=True),
    "rms": nn.RMSNorm(5, eps=1e-6),
    "rms_of_two_axes": nn.RMSNorm((7, 5), eps=0.5),
}


@pytest.mark.parametrize(("activations", "least_db"), [("int8", 34), ("int16", 65)])
@pytest.mark.parametrize("name", LAYERS)
def test_normalization_layers(target, name, activations, least_db):
    x = normal(2, 6, 7, 5) + 0.5
    assert target.check(with_random_parameters(LAYERS[name]), x, activations=activations).sqnr_db > least_db


def test_rms_norm_is_accurate_on_rows_of_any_size():
    x = normal(4, 64) * np.float32([[1], [0.1], [0.02], [0]])
    layer = with_random_parameters(nn.RMSNorm(64, eps=1e-8))
    with connect("corstone-300:model") as target:
        [actual] = target.run(layer, x, activations="int16")
    expected = layer(torch.from_numpy(x)).detach().numpy()
    assert min(sqnr_db(*rows) for rows in zip(expected[:3], actual[:3], strict=True)) > 45
    assert not actual[3].any()


@pytest.mark.parametrize(("activations", "least_db"), [("int8", 40), ("int16", 75)])
@pytest.mark.parametrize(("size", "epsilon"), [(1e-9, 1.0), (1e-3, 1e-6), (1e9, 0.0)])
def test_rms_norm_is_accurate_whatever_epsilon_weighs(size, epsilon, activations, least_db):
    x = size * normal(3, 8)
    proto = model(f"y = RMSNormalization<epsilon={epsilon:f}>(x, gamma)", {"x": x}, gamma=np.ones(8, "f"))
    with connect("corstone-300:model") as target:
        assert target.check(proto, x, activations=activations).sqnr_db > least_db


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("op", ["Softmax", "LpNormalization"])
def test_values_far_beyond_the_output_grid_saturate(op, activations):
    """The grid is that of the tiny first column. The device and the reference must agree on the rest too."""
    x = normal(3, 8)
    x[:, 0] = -20 if op == "Softmax" else 1e-9
    proto = model(f"n = {op}(x) y = Slice(n, zero, one, one)", {"x": x}, zero=[0], one=[1])
    rolled = np.roll(x, 1, axis=1)
    with connect("tosa-int") as reference, connect("corstone-300:model") as npu:
        [expected], [actual] = (
            target.run(proto, rolled, calibration=[[x]], activations=activations)
            for target in (reference, npu)
        )
    np.testing.assert_array_equal(actual, expected)
    [rare], [common] = run(proto, [x]), run(proto, [rolled])
    assert actual[common > 0].min() > 0.99 * rare.max()
