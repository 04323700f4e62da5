"""What a validation of many hours needs: resuming, pools, merging, digests and the quick level."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from hilt.fixtures import zoo
from hilt.harness import cli
from hilt.harness.validate import suite
from hilt.targets.monitor.monitor import Monitor
from hilt.targets.platforms.corstone.board.timing import Timing
from stand_ins.board import BoardStandIn, write_lab
from support.conformance import TESTS, replace_arms_tests
from support.stored import unpack_stored

MODEL = ["--target", "corstone-300:model"]
OPERATORS = "abs,arithmetic_right_shift,bitwise_not,cast,reverse"
KILLED = """
import os, sys
from hilt.harness import cli
from hilt.harness.validate import run

run._SAVE_EVERY_S, record, left = 0, run.Validator._record, int(sys.argv[1])

def fatal(validator, outcome):
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
    record(validator, outcome)

run.Validator._record = fatal
cli.main(sys.argv[2:])
"""


def sized(shape, dtype="int32"):
    return lambda b: b.op("ABS" if dtype == "int32" else "BITWISE_NOT", [b.input(shape, dtype, -99, 99)])


BY_SIZE = {f"negate_{n}x300_i32": sized((n, 300)) for n in (1, 2, 3, 4, 100)}
BY_SIZE |= {f"negate_{n}_i8": sized((n,), "int8") for n in range(1, 6)}
BY_SIZE |= {f"negate_{n}x300_i32_outi32": sized((n, 300)) for n in (100, 101)}


@pytest.fixture(autouse=True)
def _small_suite(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "the cache"))
    replace_arms_tests(tmp_path_factory, monkeypatch, TESTS | {"negate": BY_SIZE})
    quick = partial(Timing, prompt_s=0.1, quiet_s=0.5, greet_s=1)
    monkeypatch.setattr("hilt.targets.platforms.corstone.board.device.Timing", quick)


def validate(folder, *arguments):
    status = cli.main(["validate", "-o", folder, *arguments])
    return status, json.loads(Path(folder, "validation.json").read_text())


def verdicts(report):
    return sorted((test["test"], test["status"], test["cause"]) for test in report["tests"])


def test_one_that_is_killed_twice_and_resumed_equals_an_unbroken_one(capfd):
    _, unbroken = validate("unbroken", *MODEL, "--operator", OPERATORS)
    for count, total in ((3, 3), (5, 8)):
        arguments = ["validate", *MODEL, "--operator", OPERATORS, "-o", "out", "--resume"]
        done = subprocess.run(
            [sys.executable, "-c", KILLED, str(count), *arguments], timeout=300, check=False
        )
        killed = json.loads(Path("out/validation.json").read_text())
        assert (done.returncode, len(killed["tests"])) == (-signal.SIGKILL, total)
    status, resumed = validate("out", *MODEL, "--resume")
    assert (status, resumed["unfinished"], resumed["tests"][:8]) == (0, None, killed["tests"])
    assert [resumed[key] for key in ("totals", "operators", "selection")] == [
        unbroken[key] for key in ("totals", "operators", "selection")
    ]
    assert validate("out", "--target", "corstone-320:model", "--resume") == (2, resumed)
    assert "is of another set-up: engine corstone-300:model against" in capfd.readouterr().err


def test_only_the_whole_suite_is_complete(monkeypatch):
    monkeypatch.setattr(suite, "operators", lambda: ("abs", "negate"))
    monkeypatch.setattr(zoo, "NAMES", zoo.SINGLE_OPS[:1])
    _, quick = validate("out", *MODEL, "--level", "quick")
    assert (quick["complete"], quick["unfinished"]) == (False, None)
    assert (
        Path("out/validation.md")
        .read_text()
        .splitlines()[2]
        .startswith("PARTIAL: the quick level, for every")
    )
    taken = {test["test"] for test in quick["tests"] if test["operator"] == "negate"}
    assert set(BY_SIZE) - taken == {"negate_4x300_i32", "negate_100x300_i32", "negate_101x300_i32_outi32"}
    _, full = validate("out", *MODEL, "--level", "full", "--resume")
    assert (full["complete"], len(full["tests"])) == (True, 1 + len(TESTS["abs"]) + len(BY_SIZE))


def test_merged_reports_equal_one_run_and_lose_no_failure(capfd):
    _, whole = validate("whole", *MODEL, "--operator", OPERATORS)
    validate("a", *MODEL, "--operator", "abs,arithmetic_right_shift,bitwise_not")
    _, second = validate("b", *MODEL, "--operator", "abs,cast,reverse")
    status, merged = validate("out", "--merge", "a", "b")
    assert (status, verdicts(merged), merged["selection"]) == (0, verdicts(whole), whole["selection"])

    Path("secret.zip").write_text("private")
    second["tests"][0] |= {"status": "failed", "bundle": "../secret.zip"}
    Path("b/validation.json").write_text(json.dumps(second))
    status, merged = validate("out", "--merge", "a", "b")
    assert (status, merged["totals"]["failed"], list(Path("out").rglob("*.zip"))) == (1, 1, [])

    second["versions"]["ethos-u-vela"] = "4.0"
    Path("b/validation.json").write_text(json.dumps(second))
    assert validate("out", "--merge", "a", "b")[0] == validate("a", "--merge", "a", "whole")[0] == 2
    assert "cannot be merged: ethos-u-vela" in capfd.readouterr().err


def test_a_report_of_the_first_release_opens_whole(tmp_path):
    unpack_stored(tmp_path)
    old = json.loads(Path("validation/validation.json").read_text())
    status, new = validate("out", "--merge", "validation")
    assert status == 0
    assert [test | {"on_model": None} for test in old.pop("tests")] == new["tests"]
    assert old.pop("scope") in new["scope"]
    assert {key: new[key] for key in old} == old | {"version": 2}


def test_a_pool_shares_the_tests_and_sends_digests(tmp_path, monkeypatch, capfd):
    read, sizes = Monitor.read, []
    monkeypatch.setattr(Monitor, "read", lambda self, at, size: sizes.append(size) or read(self, at, size))
    about = {"lab": "Rack 4", "board_serial": "HBI0309C-0042", "fpga_image": "AN552 v3.0"}
    with ExitStack() as stack:
        boards = {name: stack.enter_context(BoardStandIn(tmp_path / name)) for name in "ab"}
        write_lab(tmp_path / "lab.toml", {name: board.keys(**about) for name, board in boards.items()})
        arguments = ["--lab", "lab.toml", "--operator", f"{OPERATORS},negate", "--level", "quick"]
        status, report = validate("out", "--target", "corstone-300", *arguments)
        assert (status, report["ran_on"], report["totals"]) == (0, ["a", "b"], report["totals_on_model"])
        assert [{key: device[key] for key in about} for device in report["devices"]] == [about] * 2
        assert "its refusals and known causes are normal" in capfd.readouterr().out
        assert max(sizes) <= 40  # a health check's output

        boards["b"].machine.npu_behaviour = "no_output"
        status, broken = validate("out", "--target", "corstone-300", *arguments)
        assert (status, verdicts(broken), broken["ran_on"]) == (4, verdicts(report), ["a"])
        assert "health check" in broken["devices"][1]["problem"]


def test_a_digest_hides_no_wrong_byte(tmp_path):
    with BoardStandIn(tmp_path / "board") as board:
        npu, right = board.machine.npu, board.machine.npu.runner

        def with_one_wrong_bit(stream, memory):
            right(stream, memory)
            if len(written := memory.written[1].nonzero()[0]) == 1200:
                memory.regions[1][written[700]] ^= 1

        npu.runner = with_one_wrong_bit
        arguments = ["--lab", str(board.write_lab()), "--operator", "negate", "--level", "quick"]
        status, report = validate("out", "--target", "mps3-a", *arguments)
    (failed,) = (test for test in report["tests"] if test["status"] == "failed")
    assert (status, failed["test"], failed["on_model"]) == (1, "negate_1x300_i32", "passed")
    assert "1 of 300 values" in failed["detail"]
    assert (
        "The device differs from that in 1 test: negate_1x300_i32." in Path("out/validation.md").read_text()
    )
    assert validate("merged", "--merge", "out")[1]["tests"] == report["tests"]
    assert Path("merged", failed["bundle"]).read_bytes() == Path("out", failed["bundle"]).read_bytes()
