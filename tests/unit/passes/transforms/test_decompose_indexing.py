import numpy as np
import pytest

from hilt.passes.base.errors import UnsupportedModel
from support.decompose import assert_preserved
from support.graphs import model, normal, stages

X = normal(3, 5, 7)


def indices(size, *shape):
    return np.random.default_rng([size, *shape]).integers(-size, size, shape)


def assert_preserved_both_ways(body, i, **inputs):
    """With the indices as an input, and as a constant."""
    assert_preserved(body, {**inputs, "i": i})
    assert_preserved(body, inputs, i=i)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements(axis):
    assert_preserved_both_ways(
        f"y = GatherElements <axis={axis}> (x, i)", indices(X.shape[axis], 2, 4, 6), x=X
    )


@pytest.mark.parametrize(
    ("batch_axes", "shape"), [(0, (4, 2)), (0, (2, 4, 3)), (1, (3, 4, 1)), (2, (3, 5, 1))]
)
def test_gather_nd(batch_axes, shape):
    assert_preserved_both_ways(f"y = GatherND <batch_dims={batch_axes}> (x, i)", indices(3, *shape), x=X)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters(reduction):
    body = f'y = ScatterElements <axis=1, reduction="{reduction}"> (x, i, u)'
    assert_preserved_both_ways(body, indices(5, 2, 4, 6), x=X, u=normal(2, 4, 6))
    body = f'y = ScatterND <reduction="{reduction}"> (x, i, u)'
    assert_preserved_both_ways(body, np.array([[2, 1], [0, -1], [1, 3], [-1, 0]]), x=X, u=normal(4, 7))


def test_constant_index_outside_its_axis_is_refused():
    with pytest.raises(UnsupportedModel, match="outside its axis"):
        stages(model("y = GatherND (x, i)", {"x": X}, i=[[0, 5]]), [X])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("axis", [1, -1])
def test_top_k_takes_the_first_of_equal_values(axis, largest):
    assert_preserved(f"y, i = TopK <axis={axis}, largest={largest}> (x, k)", {"x": X.round()}, "y i", k=[4])


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = Hardmax <axis=1> (x)", {}),
        ("y = Trilu <upper=0> (x, k)", {"k": np.int64(-1)}),
        ("y = Trilu (x, k)", {"k": np.int64(2)}),
        ("y = ReverseSequence <batch_axis=0, time_axis=1> (x, n)", {"n": [5, 1, 3]}),
        ("y = ReverseSequence (x, n)", {"n": [3, 1, 2, 3, 2]}),
        ("y = Slice (x, start, end, axis, step)", {"start": [-1], "end": [-9], "axis": [2], "step": [-2]}),
    ],
)
def test_fixed_positions(body, constants):
    assert_preserved(body, {"x": X}, **constants)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(axis):
    inputs = {"i": indices(6, 3, 5), "values": np.float32([-1, 2.5])}
    assert_preserved(f"y = OneHot <axis={axis}> (i, depth, values)", inputs, depth=np.int64(4))


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("DepthToSpace <blocksize=3>", (2, 36, 5, 7)),
        ('DepthToSpace <blocksize=3, mode="CRD">', (2, 36, 5, 7)),
        ("SpaceToDepth <blocksize=3>", (2, 4, 15, 21)),
    ],
)
def test_blocks(op, shape):
    assert_preserved(f"y = {op} (x)", {"x": normal(*shape)})
