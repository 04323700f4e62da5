"""Devices and lab hosts that go away: waiting for them, taking them back, and giving up."""

import json
import logging
import sys
from contextlib import ExitStack
from functools import partial
from xml.etree import ElementTree

import pytest

from campaigns.soak_witness import tickets
from hilt.harness import ConfigError, DeviceError, connect
from hilt.harness.cli import main
from hilt.targets.lab.file import read_lab
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.platforms.corstone.board.timing import Timing
from hilt.targets.registry import resolve
from stand_ins.board import BoardStandIn, write_lab
from stand_ins.sshd import sshd
from support.outages import plug_in
from support.small_models import conv, sample
from support.targets import target_on

PRELUDE = """
import os, time, numpy as np, onnx.parser, pytest
from pathlib import Path

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["" : 17]> g (float[3,5] x) => (float[3,5] y) { y = Tanh(x) }'
)
X = np.linspace(-2, 2, 15, dtype=np.float32).reshape(3, 5)
WORKER = os.environ.get("PYTEST_XDIST_WORKER")

def after(name):
    deadline = time.monotonic() + 100
    while not Path(name).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
"""
WAITING = "waiting up to"


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.delenv("HILT_OUTAGE_TIMEOUT")
    quick = partial(Timing, prompt_s=0.1, quiet_s=0.5, greet_s=1, usb_s=0.2, boot_s=0.2)
    monkeypatch.setattr("hilt.targets.platforms.corstone.board.device.Timing", quick)
    monkeypatch.setattr("hilt.targets.lab.pool.engine._PAUSE_S", 0)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def board(tmp_path, stack):
    yield stack.enter_context(BoardStandIn(tmp_path / "a", name="a"))
    stack.close()
    assert not tickets(tmp_path)


@pytest.fixture
def once_it_waits(stack):
    """Does something as soon as hilt says that it waits."""

    def arrange(action):
        handler = logging.Handler()
        handler.emit = lambda record: WAITING in record.getMessage() and action()
        logging.getLogger("hilt").addHandler(handler)
        stack.callback(logging.getLogger("hilt").removeHandler, handler)

    return arrange


def checker(stack, lab, name):
    """A process's run of tests: what it has learnt, and a function that gives the device of one check."""
    stack.callback((roster := Roster()).close)
    target = stack.enter_context(target_on(resolve(name, read_lab(lab)).open(roster=roster)))
    return roster, lambda: target.check(conv(), sample()).device


def kinds(incidents):
    return [each["kind"] if isinstance(each, dict) else each.kind for each in incidents]


def run(pytester, lab, tests, *options):
    """pytest's result, and the report's results in order."""
    pytester.makepyfile(test_it=PRELUDE + tests)
    files = [f"--hilt-lab={lab}", "--hilt-report=report", "--junitxml=junit.xml"]
    result = pytester.runpytest_subprocess("--target=corstone-300", *files, *options, timeout=300)
    results = json.loads((pytester.path / "report/report.json").read_text())["results"]
    return result, sorted(results, key=lambda each: each["id"])


def junit(pytester):
    """By test, its error's message and its properties."""
    return {
        case.get("name").partition("[")[0]: (
            "".join(each.get("message") for each in case.iter("error")),
            {each.get("name"): each.get("value") for each in case.iter("property")},
        )
        for case in ElementTree.parse(pytester.path / "junit.xml").iter("testcase")
    }


def test_the_only_board_is_awaited_by_default(board, stack, once_it_waits, caplog):
    roster, check = checker(stack, board.write_lab(), "a")
    check()
    board.switch_off()
    once_it_waits(partial(plug_in, board))
    assert check() == "a"
    assert kinds(roster.incidents) == ["unhealthy", "retried", "returned"]
    assert "hilt: a is back: it passed its health check" in caplog.text


def test_a_lab_hosts_reboot_costs_no_verdict(board, tmp_path, stack, monkeypatch, once_it_waits):
    server = stack.enter_context(sshd(tmp_path / "sshd"))
    monkeypatch.setenv("HILT_SSH_CONFIG", str(server.config))
    roster, check = checker(stack, board.write_lab(ssh=server.alias, python=sys.executable), "a")
    check()
    server.crash()
    once_it_waits(server.start)
    assert check() == "a"
    assert kinds(roster.incidents) == ["unhealthy", "returned"]


def test_more_boards_than_retries_may_go_at_once(tmp_path, stack, once_it_waits):
    boards = [stack.enter_context(BoardStandIn(tmp_path / name, name=name)) for name in "abc"]
    lab = write_lab(tmp_path / "lab.toml", {each.name: each.keys(retries=1) for each in boards})
    _, check = checker(stack, lab, "corstone-300")
    assert check() == "a"
    for each in boards:
        each.switch_off()
    once_it_waits(partial(plug_in, boards[2]))
    assert check() == "c"


def test_nobody_waits_while_another_board_works_and_it_is_taken_back(
    board, tmp_path, stack, caplog, capsys, monkeypatch
):
    other = stack.enter_context(BoardStandIn(tmp_path / "b", name="b"))
    lab = write_lab(tmp_path / "lab.toml", {"a": board.keys(), "b": other.keys()})
    roster, check = checker(stack, lab, "corstone-300")

    def check_later():
        roster.outages["a"].rest_ends = 0
        return check()

    assert check() == "a"
    board.machine.npu_behaviour = "fault"
    assert check() == "b"
    heard = len(board.uart.received)
    assert (check(), len(board.uart.received)) == ("b", heard)
    assert [check_later(), check_later()] == ["b", "b"]
    assert kinds(roster.incidents) == ["unhealthy", "retried", "unhealthy", "quarantined"]
    main(["devices", f"--lab={lab}"])
    assert "quarantined by a run: 3 health checks" in capsys.readouterr().out

    board.machine.npu_behaviour = "work"
    assert (check(), check_later()) == ("b", "a")
    assert kinds(roster.incidents)[4:] == ["returned"]
    assert main(["devices", f"--lab={lab}"]) == 0
    assert "quarantined" not in capsys.readouterr().out
    assert WAITING not in caplog.text


def test_a_dead_board_is_awaited_once_and_revived_only_twice(board, stack, caplog):
    switch = [sys.executable, "-c", f"open({str(board.folder / 'cycles')!r}, 'a').write('x')"]
    lab = board.write_lab(outage_timeout=8, mcc=None, drive=None, power_cycle=switch)
    roster, check = checker(stack, lab, "a")
    check()
    board.console = lambda data: b""
    for _ in range(4):
        with pytest.raises(DeviceError, match=r"no healthy device left\n  a is quarantined: .* within 8 s"):
            check()
    assert caplog.text.count(WAITING) == 1
    assert (board.folder / "cycles").read_text() == "xx"
    board.console, roster.outages["a"].rest_ends = None, 0
    assert check() == "a"  # though it is only greeted


@pytest.mark.parametrize("command", ["check", "doctor", "validate", "devices"])
def test_no_command_waits_for_a_port_that_was_never_there(
    tmp_path, stack, caplog, capsys, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    keys = {"platform": "corstone-300", "engine": "board", "serial": str(tmp_path / "typo")}
    write_lab(tmp_path / "lab.toml", {"a": keys | {"outage_timeout": 100}})
    (tmp_path / "m.onnx").write_bytes(conv().SerializeToString())
    arguments = {"check": ["m.onnx", "--target=a"], "devices": []}.get(command, ["--target=a"])
    assert main([command, *arguments, "--lab=lab.toml"]) != 0
    assert "typo does not exist" in "".join(capsys.readouterr())
    assert WAITING not in caplog.text


def test_a_wrong_wait_in_the_environment_is_named(board, monkeypatch):
    monkeypatch.setenv("HILT_OUTAGE_TIMEOUT", "nan")
    with pytest.raises(ConfigError, match="HILT_OUTAGE_TIMEOUT is 'nan'"):
        connect("a", lab=board.write_lab())


def test_pytest_gives_a_simulator_that_never_started_only_a_moment(pytester, tmp_path, stack):
    keys = {"platform": "corstone-300", "engine": "qemu", "executable": "false"}
    pytester.makeconftest("from hilt.targets.lab.pool import member\nmember.FIRST_CONTACT_S = 3")
    tests = "@pytest.mark.parametrize('n', range(5))\ndef test_it(hilt, n): hilt.check(MODEL, X)"
    result, results = run(pytester, write_lab(tmp_path / "lab.toml", {"a": keys}), tests)
    assert [each["outcome"] for each in results] == ["lab"] * 5
    assert [kinds(each["incidents"]) for each in results] == [
        ["unhealthy", "retried", "quarantined"],
        *[[]] * 4,
    ]
    result.stdout.fnmatch_lines(["faults of the lab", "  a is quarantined: it has not worked in this run*"])


# Each worker runs each test. The first takes the board's port away, before the second has ever used it.
IN_TURN = """
PORT = Path({port!r})

def test_1(hilt):
    if WORKER == "gw0":
        hilt.check(MODEL, X)
        PORT.rename("port")
        try:
            {first}
        finally:
            Path("gone").touch()
    else:
        after("gone")

def test_2(hilt):
    {second}
    hilt.check(MODEL, X)
"""
EACH = ("--dist=each", "--tx=2*popen")


def test_a_worker_waits_for_a_board_that_only_another_has_used(pytester, board):
    pytester.makeconftest("from hilt.targets.lab.pool import member\nmember.FIRST_CONTACT_S = 0")
    second = "import threading; WORKER == 'gw1' and threading.Timer(6, os.rename, ('port', PORT)).start()"
    tests = IN_TURN.format(port=str(board.uart.path), first="pass", second=second)
    result, results = run(pytester, board.write_lab(), tests, *EACH)
    result.assert_outcomes(passed=4)
    assert "returned" in kinds(incident for each in results for incident in each["incidents"])
    result.stdout.fnmatch_lines(["faults of the lab", "  a is back: *"])


def test_a_dead_lab_is_awaited_once_for_all_workers(pytester, board):
    tests = IN_TURN.format(port=str(board.uart.path), first="hilt.check(MODEL, X)", second="")
    result, results = run(pytester, board.write_lab(outage_timeout=3), tests, *EACH)
    result.assert_outcomes(passed=1, failed=3)
    assert sum(WAITING in "".join(each["logs"].values()) for each in results) == 1
    messages = [problem["message"] for each in results for problem in each["problems"]]
    assert len(set(messages)) == 1
    assert "a is quarantined: it did not come back within 3 s" in messages[0]


def test_resets_in_an_inference_are_an_incident(pytester, board):
    machine = board.machine

    def brown_out():
        machine.npu_behaviour = "hang" if machine.jobs <= 2 else "work"
        if machine.jobs <= 2:
            machine.reset()

    machine.on_job = brown_out
    result, (only,) = run(pytester, board.write_lab(), "def test_it(hilt): hilt.check(MODEL, X)")
    assert (only["outcome"], kinds(only["incidents"])) == ("passed", ["reset"])
    line = "a was reset during an inference: it started over 2 times"
    assert line in junit(pytester)["test_it"][1]["hilt_reset"]
    assert line in only["logs"]["Captured log call"]
    assert line in result.stdout.str().partition("faults of the lab\n")[2]


# The limit is for the check alone, however long the imports and the first lowering take.
TIMED = """
@pytest.fixture(scope="module", autouse=True)
def warm():
    from hilt.harness import connect
    with connect("corstone-300:model") as target:
        target.check(MODEL, X)

@pytest.mark.timeout(5, func_only=True)
def test_1(hilt):
    hilt.check(MODEL, X)
"""


def assert_timeout_is_the_labs(pytester, result, first, doing):
    assert (first["outcome"], kinds(first["incidents"])[-1]) == ("lab", "timeout")
    message, properties = junit(pytester)["test_1"]
    assert "DeviceError: Timeout (>5.0s) from pytest-timeout" in message
    assert doing in message
    assert doing in properties["hilt_timeout"]
    assert doing in result.stdout.str().partition("faults of the lab\n")[2]


def test_a_hung_npu_under_pytest_timeout_is_the_labs_fault(pytester, board):
    machine = board.machine
    machine.on_job = lambda: setattr(machine, "npu_behaviour", "hang" if machine.jobs == 1 else "work")
    rest = """
def test_2(hilt):
    hilt.check(MODEL, X)

@pytest.mark.timeout(3, func_only=True)
def test_3(hilt):
    while True:
        hilt.check(MODEL, X)
"""
    result, (hung, following, endless) = run(pytester, board.write_lab(lease_timeout=0), TIMED + rest)
    assert_timeout_is_the_labs(pytester, result, hung, "a had not finished a program")
    assert (following["outcome"], kinds(following["incidents"])) == ("passed", ["returned"])
    assert (endless["outcome"], endless["incidents"]) == ("failed", [])


def test_pytest_timeout_in_the_wait_for_a_lease_is_the_labs_fault(pytester, board):
    lab = board.write_lab()
    with first_free([("a", read_lab(lab).devices["a"])], "somebody's job"):
        result, (first,) = run(pytester, lab, TIMED)
    assert_timeout_is_the_labs(pytester, result, first, "no lease had come")


def test_pytest_timeout_in_an_outage_is_the_labs_fault(pytester, board):
    board.switch_off()
    result, (first,) = run(pytester, board.write_lab(outage_timeout=100), TIMED)
    assert_timeout_is_the_labs(pytester, result, first, "no device had come back")
