"""Truncated, damaged and newer ExecuTorch files get an error of hilt's, quickly and in little memory."""

import os
import struct
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from hilt.harness import ConfigError, HiltError, InputError, UnsupportedModel, connect
from hilt.passes.frontends.load import load
from hilt.targets.formats import format_of
from support.damage import mutants
from support.graphs import normal
from support.pte_files import SHAPE, Program, in_floats, through_delegate, two_delegates

COUNT = int(os.environ.get("HILT_PTE_MUTANTS", "600"))
X = normal(*SHAPE)


@pytest.fixture(params=[".pte", ".bpte"])
def path(request, tmp_path):
    return two_delegates().save(tmp_path, [([X], [in_floats(X)])] * (request.param == ".bpte"))


def opened(path):
    source = load(path)
    format_of(source.segment).parts(source.segment)
    return source


def test_every_truncation_is_told(path):
    data = path.read_bytes()
    for size in range(1, len(data.rstrip(b"\0")) - 16, 23):
        path.write_bytes(data[:size])
        with pytest.raises(InputError, match=r"truncated|identifier is missing"):
            opened(path)


def test_reading_a_mutant_takes_little_memory(path):
    opened(path)
    tracemalloc.start()
    try:
        for data in mutants(path.read_bytes(), COUNT):
            path.write_bytes(data)
            with suppress(InputError, ConfigError, UnsupportedModel):
                opened(path)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_running_a_mutant_raises_only_hilts_errors(path):
    ran = 0
    with connect("corstone-300:model") as target:
        for data in mutants(path.read_bytes(), COUNT // 5):
            path.write_bytes(data)
            with suppress(HiltError, AssertionError):
                ran += bool(target.run(path, X))
    assert ran


def test_one_vector_that_many_entries_share_is_refused(tmp_path):
    m = Program().method()
    x = m.input(SHAPE)
    y = through_delegate(m, x)
    m.kernel("aten::cat.out", *[x] * 3000, out=y)
    first = len(m.instructions) - 1
    m.instructions += [m.instructions[0]] * 3000
    data = bytearray(m.returns(y).to_bytes())
    start = data.index(struct.pack("<I", len(m.instructions))) + 4
    target = start + 4 * first + struct.unpack_from("<I", data, start + 4 * first)[0]
    for entry in range(start, start + 4 * len(m.instructions), 4):
        struct.pack_into("<I", data, entry, target - entry)
    (path := tmp_path / "model.pte").write_bytes(data)
    with pytest.raises(InputError, match="more values than it has bytes"):
        load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"ET12", b"ET13", "identifier is .*ET13"), (b"eh00", b"eh01", "its header is eh01")],
)
def test_a_newer_file_asks_for_an_upgrade(path, old, new, message):
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=f"{message}.*upgrade hilt"):
        load(path)


def test_a_newer_schema_asks_for_an_upgrade(tmp_path):
    (program := two_delegates()).root[0] = np.uint32(1)
    with pytest.raises(InputError, match=r"its version is 1.*upgrade hilt"):
        load(program.save(tmp_path))


def test_a_wrong_suffix_is_told_and_its_case_does_not_matter(path):
    other = ".bpte" if path.suffix == ".pte" else ".pte"
    path = path.rename(path.with_name(f"my model{path.suffix.upper()}"))
    assert load(path).name == "my model"
    with pytest.raises(InputError, match=rf"rename it to \*{path.suffix.lower()}"):
        load(path.rename(path.with_suffix(other)))
