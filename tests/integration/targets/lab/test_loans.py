"""`acquire` and `release`, with scripts that keep a record, and with labgrid."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, contextmanager

import pytest

from hilt.harness import ConfigError, DeviceError, connect
from hilt.harness.cli import main
from hilt.targets.lab.pool import loans
from stand_ins.board import BoardStandIn, write_lab
from support.checkout import ROOT
from support.small_models import conv, sample

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")

SUITE = """
import os, pathlib, time
import pytest
from hilt.harness import connect
from support.small_models import conv, sample

@pytest.mark.parametrize("n", range(3))
def test_check(hilt, n):
    hilt.check(conv(), sample(n))

def test_connect():
    with connect("corstone-300:board", lab="lab.toml") as target:
        target.check(conv(), sample())

def test_failure(hilt):
    hilt.check(conv(), sample())
    assert False

def test_endless(hilt):
    hilt.check(conv(), sample())
    pathlib.Path("checked").touch()
    time.sleep(120)
"""


@pytest.fixture(autouse=True)
def as_a_run_of_its_own(monkeypatch):
    monkeypatch.setattr(loans, "ask_controller", None)


@pytest.fixture
def board(tmp_path):
    with BoardStandIn(tmp_path / "board") as board:
        yield board


class Lender:
    """It gives the port's name only to one who has acquired it."""

    def __init__(self, folder, board, first=":"):
        self.record = folder / "record"
        self.record.touch()
        note = 'echo "$1" >>"$0"'
        self.keys = board.keys(
            mcc=None,
            drive=None,
            retries=0,
            serial=f"{board.folder}/{{acquired}}",
            acquire=[
                "sh",
                "-c",
                f'{first}; {note}; echo hello; echo "$2"',
                str(self.record),
                "acquired",
                board.uart.path.name,
            ],
            release=["sh", "-c", note, str(self.record), "released {acquired}"],
        )
        self.lab, self.once = (
            write_lab(folder / "lab.toml", {"lent": self.keys}),
            ["acquired", f"released {board.uart.path.name}"],
        )

    @property
    def events(self):
        return self.record.read_text().splitlines()


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def running(command, folder, **options):
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(30)
        print((folder / "log").read_text()[-3000:])


def run_suite(folder, *arguments):
    (folder / "test_it.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-q", "--target=corstone-300:board", "--hilt-lab=lab.toml"]
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    return running([*command, *arguments], folder, env=os.environ | {"PYTHONPATH": path})


def test_it_is_borrowed_at_the_first_run_and_until_the_last_user_is_done(tmp_path, board):
    lender = Lender(tmp_path, board)
    assert main(["devices", "--lab", str(lender.lab)]) == 0
    with connect("lent", lab=lender.lab) as target:
        net = target.deploy(conv(), sample())
        assert lender.events == []
        net.check(sample())
        with connect("lent", lab=lender.lab) as second:
            second.check(conv(), sample())
        net.check(sample())
        assert lender.events == ["acquired"]
    assert lender.events == lender.once


def test_workers_share_one_loan_and_a_failure_ends_it(tmp_path, board):
    lender = Lender(tmp_path, board, first="sleep 1")
    with run_suite(tmp_path, "-n2", "-k", "not endless") as run:
        assert run.wait(180) == 1
    assert "1 failed, 4 passed" in (tmp_path / "log").read_text()
    assert lender.events == lender.once


@pytest.mark.parametrize(
    ("number", "workers"), [(signal.SIGINT, 0), (signal.SIGKILL, 0), (signal.SIGKILL, 1)]
)
def test_it_is_released_after_a_signal(tmp_path, board, number, workers):
    lender = Lender(tmp_path, board)
    with run_suite(tmp_path, f"-n{workers}", "-k", "endless") as run:
        eventually((tmp_path / "checked").exists, 120)
        assert lender.events == ["acquired"]
        os.killpg(run.pid, number)
        run.wait(60)
    eventually(lambda: lender.events == lender.once)


def test_a_kill_during_acquire_leaves_nothing_borrowed(tmp_path, board):
    lender = Lender(tmp_path, board, first="touch asked; sleep 1")
    with run_suite(tmp_path, "-k", "endless"):
        eventually((tmp_path / "asked").exists, 120)
    eventually(lambda: lender.events == lender.once)


@pytest.mark.parametrize(
    ("first", "words"),
    [
        (
            'echo "$USER_TOKEN" >&2; exit 3',
            r"ended with status 3:\n  \$\{USER_TOKEN\}",
        ),
        ("sleep 60", "did not end in 0.5 s"),
    ],
)
def test_what_was_not_acquired_is_not_released(tmp_path, board, monkeypatch, first, words):
    monkeypatch.setenv("USER_TOKEN", "s3cret-value")
    monkeypatch.setattr(loans, "_LEAST_ACQUIRE_S", 0.5)
    lender = Lender(tmp_path, board, first)
    keys = lender.keys | {"acquire": [*lender.keys["acquire"], "${USER_TOKEN}"], "lease_timeout": 0}
    with (
        connect("lent", lab=write_lab(lender.lab, {"lent": keys})) as target,
        pytest.raises(DeviceError, match=f"lent cannot be borrowed: the lab file's `acquire`, sh, {words}"),
    ):
        target.run(conv(), sample())
    assert (lender.events, board.uart.received) == ([], b"")


def test_a_pool_goes_on_with_the_device_that_it_gets(tmp_path, board):
    lender = Lender(tmp_path, board)
    lab = write_lab(lender.lab, {"taken": lender.keys | {"acquire": ["false"]}, "lent": lender.keys})
    with connect("corstone-300:board", lab=lab) as target:
        assert target.check(conv(), sample()).device == "lent"
    assert lender.events == lender.once


def test_a_validation_borrows_once(tmp_path, board):
    lender = Lender(tmp_path, board)
    arguments = ["--lab", str(lender.lab), "--operator", "identity", "-o", str(tmp_path / "out")]
    assert main(["validate", "--target", "lent", *arguments]) == 0
    assert lender.events == lender.once


def test_a_release_that_fails_is_told(tmp_path, board, capsys):
    lender = Lender(tmp_path, board)
    with connect("lent", lab=write_lab(lender.lab, {"lent": lender.keys | {"release": ["false"]}})) as target:
        target.run(conv(), sample())
    assert "may still be borrowed: the lab file's `release`, false, ended" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"acquire": ["true"]}, "acquire: it needs `release` too"),
        ({"release": ["true"]}, "release: it needs `acquire` too"),
        ({"serial": "socket://{acquired}"}, "serial: {acquired} stands for what `acquire` prints"),
    ],
)
def test_wrong_keys(tmp_path, keys, words):
    usual = {"platform": "corstone-300", "engine": "board", "serial": "/dev/null"}
    with pytest.raises(ConfigError, match=re.escape(words)):
        connect("lent", lab=write_lab(tmp_path / "lab.toml", {"lent": usual | keys}))


def test_the_docs_recipe_for_labgrid(tmp_path, board, monkeypatch):
    tools = ROOT / "build" / "labgrid"
    if not (tools / "hilt-installed").exists():
        pytest.skip("needs labgrid, which ci/test installs")
    section = (ROOT / "docs" / "for-lab-engineers.md").read_text().partition("## Another lab system")[2]
    script, lab = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / "borrow.sh").write_text(script)
    (tmp_path / "lab.toml").write_text(lab)
    place = tomllib.loads(lab)["devices"]["lent-mps3"]["acquire"][-1]
    (tmp_path / "exports.yaml").write_text(
        f"uart:\n  RawSerialPort:\n    port: {board.uart.path.resolve()}\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    monkeypatch.setenv("LG_COORDINATOR", address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{tools / 'bin'}")
    monkeypatch.chdir(tmp_path)

    def client(*arguments):
        command = ["labgrid-client", "-p", place, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    with ExitStack() as stack:
        stack.enter_context(running(["labgrid-coordinator", "-l", address], tmp_path))
        eventually(lambda: client("create").returncode == 0)
        stack.enter_context(
            running(["labgrid-exporter", "--hostname", "127.0.0.1", "exports.yaml"], tmp_path)
        )
        assert client("add-match", "*/uart/*").returncode == 0
        eventually(lambda: "NetworkSerialPort" in client("resources").stdout)
        with connect("lent-mps3", lab="lab.toml") as target:
            assert target.check(conv(), sample()).metrics["cycles"]
            assert place in client("who").stdout
            with run_suite(tmp_path, "-k", "test_connect") as other_run:
                assert other_run.wait(120) == 1
            assert "You have already acquired place" in (tmp_path / "log").read_text()
            assert place in client("who").stdout
        assert place not in client("who").stdout
