"""Ties, NaN and the edge of the allowed drop."""

import numpy as np
import pytest

from hilt.harness.evaluate.metrics import has_dropped, metric_of


def value(metric, device, label=None, source=None):
    source = np.arange(len(device), dtype=np.float32) if source is None else np.float32(source)
    return metric_of(metric).add([np.float32(device)], label, [source])


def test_equal_scores_count_in_the_order_of_a_stable_sort():
    rng = np.random.default_rng(0)
    for scores in rng.integers(0, 3, (30, 8)):
        best = np.argsort(-scores, kind="stable")
        for k in (1, 5):
            assert [value(f"top{k}", scores, n) for n in range(8)] == [n in best[:k] for n in range(8)]


def test_nan_is_never_the_right_answer():
    assert [value("top1", [np.nan, 0, 1], label) for label in range(3)] == [0, 0, 0]
    assert value("cosine", [np.nan, 0, 1]) == 0


def test_cosine_of_zeros_and_of_masks():
    assert (value("cosine", [0, 0], source=[0, 0]), value("cosine", [0, 0], source=[0, 1])) == (1, 0)
    assert value("cosine", [-np.inf, 3, 4], source=[-np.inf, 4, 3]) == pytest.approx(24 / 25)


@pytest.mark.parametrize("count", [100, 200, 50_000, 10_000_000])
def test_one_sample_decides_at_the_limit(count):
    for right in np.linspace(count // 50, count, 97).astype(int):
        device = right - count // 100
        assert not has_dropped(device / count, right / count, 0.01)
        assert has_dropped((device - 1) / count, right / count, 0.01)


def test_a_float32_result_is_read_as_it_is_written():
    for right in range(1, 101):
        device, source = (
            metric_of(lambda _, x: x).add([], np.float32(n / 100), None) for n in (right - 1, right)
        )
        assert not has_dropped(device, source, 0.01)


def test_an_object_that_was_used_before_starts_afresh():
    class Count:
        def __init__(self):
            self.count = 5

        def reset(self):
            self.count = 0

        def update(self, outputs, label):
            self.count += 1

        def compute(self):
            return self.count

    (metric := metric_of(original := Count())).add([], 0, None)
    assert (metric.result(), original.count) == (1, 5)
