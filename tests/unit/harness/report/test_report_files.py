"""The parts of the report that need no pytest run."""

import json
import os
import random
import resource
import stat
import tracemalloc

import pytest

from hilt.harness.report.files import ReportFiles
from hilt.harness.report.plain import encode, excerpt
from hilt.harness.report.rows import Rows
from hilt.passes.base.atomic import write_atomically
from support.report_suite import MARKUP, read_report


@pytest.mark.parametrize("in_memory", [100, 1 << 30])
def test_files_are_whole_after_every_update_and_never_replaced(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("hilt.harness.report.files._IN_MEMORY", in_memory)
    rng, settled = random.Random(0), []
    files = ReportFiles(tmp_path, b"{}")
    (tmp_path / "first").hardlink_to(tmp_path / "report.json")
    for step in range(100):
        *done, unsettled = [MARKUP * rng.randrange(9) for _ in range(rng.randint(1, 3))]
        for text in done:
            files.settle(encode(text))
        settled += done
        tail = [unsettled] * rng.randrange(3)
        files.update([encode(text) for text in tail], encode({"step": step}))
        report = read_report(tmp_path)
        assert (report["results"], report["run"]) == (settled + tail, {"step": step})
    assert (tmp_path / "first").samefile(tmp_path / "report.json")


def test_settled_results_do_not_stay_in_memory(tmp_path):
    files, result = ReportFiles(tmp_path, b"{}"), "layer" * 4000
    tracemalloc.start()
    try:
        for _ in range(500):
            files.settle(encode(result))
            files.update([], b"{}")
        files.rewrite([], b"{}")
        assert tracemalloc.get_traced_memory()[1] < 100 * len(result)
    finally:
        tracemalloc.stop()
    assert read_report(tmp_path)["results"] == [result] * 500


def test_write_without_room_leaves_the_report_whole_and_loses_nothing(tmp_path):
    files = ReportFiles(tmp_path, b"{}")
    files.settle(encode("long" * 100))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match="no room"):
            files.update([], b"{}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_report(tmp_path)["results"] == []
    files.update([], b"{}")
    assert read_report(tmp_path)["results"] == ["long" * 100]


def test_values_that_json_lacks_are_spelt():
    values = (float("inf"), -float("inf"), float("nan"), "a\udc80", 1.5)
    assert json.loads(encode({"all": values})) == {"all": ["inf", "-inf", "nan", "a\\udc80", 1.5]}


def test_long_text_keeps_both_ends_and_no_colours():
    text = excerpt("\x1b[31mfirst" + "." * 1_000_000 + "last")
    assert (text[:5], text[-4:], len(text) < 21_000) == ("first", "last", True)


@pytest.mark.parametrize("targets", [["tosa-int", "tosa-fp"], ["corstone-300", "corstone-300-u55-256", "bö"]])
def test_row_is_the_id_without_the_target(targets):
    rng = random.Random(0)

    def name(parts):
        ids = "-".join(parts).encode("unicode_escape").decode()
        return "a[tosa-int]/t.py::test" + (f"[{ids}]" if parts else "")

    for _ in range(200):
        others = rng.choices([*targets, "x", "a]b", "1"], k=rng.randrange(4))
        at = rng.randint(0, len(others))
        ids = {name([*others[:at], target, *others[at:]]): target for target in targets}
        rows = Rows(ids, targets)
        for test, target in ids.items():
            assert rows.place(test, target) == rows.place(test) == (name(others), target)


def test_atomic_write_follows_the_umask_and_leaves_nothing_on_failure(tmp_path):
    before = os.umask(0o027)
    try:
        write_atomically(tmp_path / "file", b"new")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o640
    with pytest.raises(TypeError):
        write_atomically(tmp_path / "file", "not bytes")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"new")]
