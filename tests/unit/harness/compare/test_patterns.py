import numpy as np
import pytest

from hilt.harness.compare.patterns import patterns
from hilt.harness.compare.run import Answer, Run
from hilt.harness.compare.verdict import Verdict
from hilt.harness.tolerance import Tolerance
from hilt.harness.triage.picture import picture
from hilt.passes.base.program import Port
from support.graphs import normal

REAL = normal(1, 3, 4, 5)
STORED = np.clip(REAL * 60, -128, 127).astype(np.int8)
NOISE = normal(1, 3, 4, 5, seed=1)


def nhwc(array):
    return array.transpose(0, 2, 3, 1).reshape(array.shape)


@pytest.mark.parametrize(
    ("actual", "expected", "hint"),
    [
        (np.clip(STORED + np.int16(40), -128, 127).astype(np.int8), STORED, "offset of +40 steps: is a zero"),
        (STORED - np.int8(1), STORED, "offset of -1 step:"),
        (STORED ^ np.int8(-128), STORED, "are signed and unsigned mixed up?"),
        (STORED.view(np.uint8) ^ np.uint8(128), STORED.view(np.uint8), "are signed and unsigned mixed up?"),
        (STORED // 8 + 100, STORED // 8 - 100, "offset of +200 steps: is a zero"),
        (REAL + 0.5 + NOISE / 1000, REAL, "offset of +0.5: is a bias wrong?"),
        (nhwc(REAL) + NOISE / 100, REAL, "[0, 2, 3, 1] (NHWC for NCHW)"),
        (-REAL + NOISE / 100, REAL, "'y' holds the values of 'z'"),
    ],
)
def test_patterns_are_seen_through_noise_and_saturation(actual, expected, hint):
    assert hint in next(patterns(0, ["y", "z"], actual, [expected, -expected]))


@pytest.mark.parametrize("seed", range(50))
def test_mere_noise_has_no_pattern(seed):
    rng = np.random.default_rng(seed)
    expected = rng.normal(rng.choice([0, 50]), 1, rng.integers(2, 5, rng.integers(2, 5)))
    actual = expected + rng.normal(0, 10 ** rng.uniform(-3, 0), expected.shape)
    assert list(patterns(0, ["y"], actual, [expected])) == []


def picture_of(actual, expected):
    port = Port("y", 0, actual.shape, actual.dtype, actual.dtype)
    run = Run("npu", [port], [actual], Answer("the reference", [expected]), None)
    return picture(Verdict(run, Tolerance()).failed)


def test_the_picture_shows_where_and_how_much():
    expected = np.zeros((1, 3, 240, 96), np.int8)
    actual = expected.copy()
    actual[0, 1, 25, 95], actual[0, 2, 0, :2] = -3, 1
    seen = picture_of(actual, expected)
    assert (seen.rows, seen.columns, np.shape(seen.cells)) == ("axis 2 (240)", "axis 3 (96)", (24, 48))
    assert {(*at, seen.cells[at[0]][at[1]]) for at in np.argwhere(seen.cells)} == {(2, 47, 3), (0, 0, 1)}
    assert seen.edges == tuple(np.arange(-3.5, 4))
    assert seen.counts == (1, 0, 0, actual.size - 3, 2, 0, 0)


@pytest.mark.parametrize("shape", [(), (1,), (7,), (1, 1, 9), (2, 3, 4, 5, 6)])
@pytest.mark.parametrize("wrong", [np.float32("nan"), np.float32(3e38), np.int8(127), np.True_])
def test_any_output_has_a_picture(shape, wrong):
    seen = picture_of(np.full(shape, wrong), np.zeros(shape, wrong.dtype))
    assert np.min(seen.cells) > 0
    assert sum(seen.counts) == (0 if np.isnan(wrong) else np.prod(shape))
