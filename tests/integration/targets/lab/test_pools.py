"""Pools of boards' stand-ins: sharing, retries, quarantine, state and `hilt devices`."""

import subprocess
import sys
import time
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest

from campaigns.soak_witness import had_two_users, sessions, tickets
from hilt.harness import ConfigError, DeviceError, Mismatch, connect
from hilt.harness.cli import main
from hilt.targets.ethosu import engine as ethosu_engine
from hilt.targets.lab.file import read_lab
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.platforms.corstone.board.timing import Timing
from hilt.targets.registry import resolve
from stand_ins.board import BoardStandIn, write_lab
from support.small_models import conv, sample
from support.targets import target_on

TESTS = """
import numpy as np, onnx.parser, pytest

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["" : 17]> g (float[3,5] x) => (float[3,5] y) {{ y = Tanh(x) }}'
)

@pytest.mark.parametrize("seed", range({count}))
def test_it(hilt, seed):
    hilt.check(MODEL, np.random.default_rng(seed).standard_normal((3, 5), np.float32))
"""


@pytest.fixture
def boards(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "hilt.targets.platforms.corstone.board.device.Timing", partial(Timing, prompt_s=0.1, quiet_s=0.5)
    )
    monkeypatch.setattr("hilt.targets.lab.pool.engine._PAUSE_S", 0)
    with ExitStack() as stack:
        yield [stack.enter_context(BoardStandIn(tmp_path / name, name=name)) for name in "ab"]
    assert not tickets(tmp_path)


@pytest.fixture
def lab(boards, tmp_path):
    return write_lab(tmp_path / "lab.toml", {board.name: board.keys() for board in boards})


def holding(lab, name):
    return first_free([(name, read_lab(lab).devices[name])], "somebody's job")


def fault_once(board):
    def on_job(faults=["fault"]):  # noqa: B006
        board.machine.npu_behaviour = faults.pop() if faults else "work"

    board.machine.on_job = on_job


def test_four_workers_and_a_second_run_share_two_boards(pytester, boards, lab):
    pytester.makepyfile(TESTS.format(count=12))
    options = ["--target=corstone-300", f"--hilt-lab={lab}", "-p", "no:cacheprovider"]
    with subprocess.Popen([sys.executable, "-m", "pytest", *options], stdout=subprocess.PIPE) as second:
        result = pytester.runpytest_subprocess("-n4", *options, timeout=300)
        output = second.communicate(timeout=300)[0].decode()
    result.assert_outcomes(passed=12)
    assert "12 passed" in output
    assert "faults of the lab" not in output + result.stdout.str()  # such as a port that was busy
    result.stdout.fnmatch_lines(["hilt: corstone-300:board (a: *; b: *)", "  ran on a", "  ran on b"])
    assert not any(map(had_two_users, boards))
    assert sum(len(sessions(board)) for board in boards) == 24


def test_a_result_names_the_board_that_was_free(boards, lab):
    with connect("corstone-300", lab=lab) as target:
        with holding(lab, "a"):
            assert target.check(conv(), sample()).device == "b"
        assert not boards[0].uart.received
        with holding(lab, "b"):
            assert target.check(conv(), sample()).device == "a"


def test_vela_runs_before_the_lease(lab, tmp_path, monkeypatch):
    leases, compile_segment = [], ethosu_engine.compile_segment

    def spy(*arguments):
        leases.append(len(tickets(tmp_path)))
        return compile_segment(*arguments)

    monkeypatch.setattr(ethosu_engine, "compile_segment", spy)
    with connect("corstone-300", lab=lab) as target:
        target.check(conv(), sample())
        assert (leases[0], leases[-1], tickets(tmp_path)) == (0, 1, [])  # the last call finds it compiled


def test_a_fault_is_retried_on_the_other_board_and_reported(pytester, boards, lab):
    fault_once(boards[0])
    pytester.makepyfile(TESTS.format(count=1))
    result = pytester.runpytest_subprocess("--target=corstone-300", f"--hilt-lab={lab}", "-rA", timeout=200)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        [
            "*Captured faults of the lab call*",
            "retried after a fault on a: *NPU fault*",
            "corstone-300:board (b: *)",
            "  1 retry after faults on a",
            "  *::test_it*: retried after a fault on a: *",
        ]
    )


def test_a_program_that_faults_a_healthy_board_does_not_pass_on_another(boards, lab):
    machine = boards[0].machine  # Every other job is the health check.
    machine.on_job = lambda: setattr(machine, "npu_behaviour", "fault" if machine.jobs % 2 else "work")
    with connect("corstone-300", lab=lab) as target, pytest.raises(DeviceError, match="failed twice on a"):
        target.check(conv(), sample())
    assert not boards[1].uart.received


@pytest.mark.parametrize(
    ("trouble", "message"),
    [("faulty", "NPU fault"), ("unplugged", "does not exist"), ("busy", "stayed busy")],
)
def test_no_simulator_stands_in_for_a_board(boards, tmp_path, trouble, message):
    board, simulator = boards[0], {"platform": "corstone-300", "engine": "model"}
    devices = {"sim": simulator, "a": board.keys(retries=1, lease_timeout=0.1)}
    lab = write_lab(tmp_path / "lab.toml", devices)
    board.machine.npu_behaviour = "fault"
    if trouble == "unplugged":
        board.switch_off()
    with connect("corstone-300", lab=lab) as target, holding(lab, "a" if trouble == "busy" else "sim"):
        for _ in range(4):  # into the quarantine
            with pytest.raises(DeviceError, match=message):
                target.check(conv(), sample())


def test_the_only_board_is_tried_again_but_not_for_ever(boards, lab, caplog):
    fault_once(boards[0])
    with connect("a", lab=lab) as target:
        assert target.check(conv(), sample()).device == "a"
        boards[0].machine.on_job, boards[0].machine.npu_behaviour = lambda: None, "fault"
        with pytest.raises(DeviceError, match="NPU fault"):
            target.check(conv(), sample())
    assert caplog.text.count("retried after a fault on a") == 1 + 2
    assert not boards[1].uart.received


def test_a_mismatch_is_never_retried(boards, lab, caplog):
    boards[0].machine.npu_behaviour = "no_output"
    with connect("corstone-300", lab=lab) as target, pytest.raises(Mismatch):
        target.check(conv(), sample())
    assert not boards[1].uart.received
    assert "retried" not in caplog.text


def test_a_board_that_is_silent_for_a_whole_test_runs_the_next(boards, monkeypatch):
    monkeypatch.setattr(
        "hilt.targets.platforms.corstone.board.device.Timing", partial(Timing, prompt_s=0.05, greet_s=1)
    )
    board = boards[0]
    with connect("a", lab=board.write_lab(mcc=None, drive=None, retries=1)) as target:
        board.console = lambda data: b""
        with pytest.raises(DeviceError, match="does not answer"):
            target.check(conv(), sample())
        board.console = None
        assert target.check(conv(), sample()).max_steps == 0


def test_quarantine_holds_for_the_runs_other_workers_only(boards, lab):
    def check(roster):
        with target_on(resolve("a", read_lab(lab)).open(roster=roster)) as target:
            return target.check(conv(), sample()).device

    colleague = Roster()
    broken, worker = boards[0], Roster(tell=lambda news: colleague.inbox.append((time.monotonic(), news)))
    broken.machine.npu_behaviour = "fault"
    with closing(worker):
        for _ in range(3):
            with pytest.raises(DeviceError, match="NPU fault"):
                check(worker)
        broken.machine.npu_behaviour, heard = "work", len(broken.uart.received)
        for roster in (worker, colleague):
            with pytest.raises(DeviceError, match=r"no healthy device left\n  a is quarantined: .*NPU fault"):
                check(roster)
        assert len(broken.uart.received) == heard
        assert check(Roster()) == "a"


def test_a_board_that_computes_wrongly_fails_its_health_check(boards, lab, capsys):
    boards[1].machine.npu_behaviour = "no_output"
    assert main(["devices", f"--lab={lab}"]) == 4
    assert capsys.readouterr().out.splitlines() == [
        *("a (corstone-300:board)", "  holder: none", "  health: ok"),
        *("b (corstone-300:board)", "  holder: none"),
        "  health: FAILED: it gives a wrong result for a known convolution",
    ]


def test_listing_leaves_a_held_board_alone_and_revives_none(boards, lab, capsys):
    boards[1].hang()
    with holding(lab, "a"):
        assert main(["devices", f"--lab={lab}"]) == 4
    held, silent = capsys.readouterr().out.split("b (corstone-300:board)")
    assert "somebody's job" in held
    assert "does not answer" in silent
    assert (boards[0].uart.received, boards[1].mcc.received) == (b"", b"")
    assert [file.name for file in (boards[1].drive / "SOFTWARE").iterdir()] == ["old.bin"]


def test_state_follows_a_model_from_device_to_device(lab, test_data):
    dtln = test_data / "models" / "dtln_lstm_int8" / "model.tflite"
    frame = np.random.default_rng(0).integers(-128, -90, (1, 1, 257), np.int8)
    with connect("corstone-300", lab=lab) as target:
        with holding(lab, "a"):
            results = [target.check(dtln, frame)]
        with holding(lab, "b"):
            results.append(target.check(dtln, frame))
        with holding(lab, "a"):
            results.append(target.check(dtln, frame))
    assert [each.device for each in results] == ["b", "a", "b"]
    assert [each.max_steps for each in results] == [0, 0, 0]
    assert (results[0].outputs[0] != results[1].outputs[0]).any()


def test_gpu_engines_pool_and_pass_the_health_check(tmp_path, capsys):
    keys = {"platform": "gpu", "engine": "onnxruntime", "provider": "CPU"}
    lab = write_lab(tmp_path / "lab.toml", {"one": keys, "two": keys})
    with connect("gpu", lab=lab) as target:
        assert target.check(conv(), sample()).device.startswith("one: ")
    with holding(lab, "one"):
        main(["devices", f"--lab={lab}"])
    assert capsys.readouterr().out.count("somebody's job") == 2  # two names of one processor
    assert main(["devices", f"--lab={lab}"]) == 0


def test_devices_that_lower_differently_are_no_pool(tmp_path):
    devices = {name: {"platform": "gpu", "engine": "vulkan", "profile": name} for name in ("int", "fp")}
    with pytest.raises(ConfigError, match=r"gpu matches int .* and fp .* differ in profile.*--target=int,fp"):
        connect("gpu", lab=write_lab(tmp_path / "lab.toml", devices))
