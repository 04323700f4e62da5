import errno
import gc
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hilt.passes.base.cache.encoding import digest
from hilt.passes.base.errors import ConfigError
from hilt.passes.base.samples import Samples
from support.graphs import normal


@pytest.mark.parametrize("seed", range(10))
def test_samples_come_back_as_they_were(seed):
    rng = np.random.default_rng(seed)
    dtypes = [np.float32, bool, np.int64, ml_dtypes.bfloat16]
    rows = [
        [np.asarray(rng.uniform(0, 9, rng.integers(0, 4, rng.integers(4)))).astype(each).T for each in dtypes]
        for _ in range(5)
    ]
    samples = Samples.of(rows)
    for index in rng.permutation(5).tolist():
        for read, written in zip(samples[index], rows[index], strict=True):
            np.testing.assert_array_equal(read, written, strict=True)


def test_their_key_follows_the_values_alone():
    x, y = normal(4), normal(4, seed=1)
    assert (
        digest(Samples.of([[y], [x]])[1:].rows)
        == digest(Samples.of([[x]]).rows)
        != digest(Samples.of([[y]]).rows)
    )
    assert Samples.of([[y], [x]]).includes([x])
    assert not Samples.of([[y]]).includes([x])


def test_large_ones_lie_in_a_file_that_goes_with_them(tmp_path, monkeypatch):
    def open_files():
        return [link for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == tmp_path]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    samples = Samples.of([[np.full(1 << 20, index, np.float32)] for index in range(4)])
    assert ([sample[0][-1] for sample in samples], len(open_files())) == ([0, 1, 2, 3], 1)
    del samples
    gc.collect()
    assert open_files() == list(tmp_path.iterdir()) == []


def test_a_full_disk_is_named(monkeypatch):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", write)
    with pytest.raises(ConfigError, match=r"No space left on device.*TMPDIR"):
        Samples.of([[normal(4)]])
