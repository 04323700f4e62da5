import numpy as np
import pytest

from hilt.passes.base.errors import UnsupportedModel
from support.decompose import assert_preserved
from support.graphs import model, normal, ops, stages

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *(f'nearest_mode="{name}"' for name in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    'mode="linear"',
    'mode="cubic"',
    'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", MODES)
def test_resize_to_random_sizes(mode, coordinates):
    rng = np.random.default_rng([MODES.index(mode), COORDINATES.index(coordinates)])
    body = f'y = Resize <{mode}, coordinate_transformation_mode="{coordinates}"> (x, "", "", sizes)'
    for sizes in ([10, 21], rng.integers(1, 24, 2).tolist()):
        assert_preserved(body, {"x": normal(2, 3, 5, 7)}, sizes=[2, 3, *sizes])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
def test_whole_factors_need_no_matrix_and_no_gather(mode, factor, coordinates):
    body = f'y = Resize <mode="{mode}", coordinate_transformation_mode="{coordinates}"> (x, "", scales)'
    found = assert_preserved(body, {"x": normal(1, 3, 70, 5)}, scales=np.float32([1, 1, factor, factor]))
    assert not {"Gather", "Linear"} & set(ops(found["decompose"]))


@pytest.mark.parametrize(
    ("attributes", "shape", "sizes"),
    [
        ('mode="linear"', (2, 3, 5), [2, 3, 10]),
        ('mode="linear"', (1, 2, 3, 4, 5), [1, 2, 6, 8, 10]),
        ('mode="linear"', (1, 5, 7, 3), [1, 10, 14, 3]),
        ('mode="linear"', (2, 2100), [2, 2500]),
        ('mode="linear", antialias=1, exclude_outside=1', (1, 2, 11, 14), [1, 2, 4, 5]),
        ('mode="nearest"', (1, 2, 3, 300), [1, 2, 3, 410]),
        ('mode="nearest"', (2, 3, 4, 5), [4, 6, 4, 5]),
    ],
)
def test_other_ranks_and_axes(attributes, shape, sizes):
    # A ramp, since ONNX Runtime's float32 coordinates are too coarse for noise along a long axis.
    x = np.cumsum(np.abs(normal(*shape)), -1)
    assert_preserved(f'y = Resize <{attributes}> (x, "", "", sizes)', {"x": x}, sizes=sizes)


def test_corners_of_a_fractional_length_are_refused():
    x = normal(2, 11)
    body = 'y = Resize <mode="linear", coordinate_transformation_mode="align_corners"> (x, "", scales)'
    with pytest.raises(UnsupportedModel, match=r"length of 5\.5.*give it sizes"):
        stages(model(body, {"x": x}, scales=np.float32([1, 0.5])), [x])


def test_nearest_takes_integers():
    x = (normal(1, 2, 3, 5) * 50).astype(np.int32)
    assert_preserved('y = Resize (x, "", "", sizes)', {"x": x}, sizes=[1, 2, 7, 10])


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    body = f'y = GridSample <mode="{mode}", padding_mode="{padding}", align_corners={corners}> (x, grid)'
    assert_preserved(body, {"x": normal(3, 4, 5, 7), "grid": 1.5 * normal(3, 6, 8, 2)})


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    body = f"y = AffineGrid <align_corners={corners}> (theta, size)"
    assert_preserved(body, {"theta": normal(4, 2, 3)}, size=[4, 1, 5, 7])
