"""The queue for a device, between real processes."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from hilt.harness import DeviceError
from hilt.targets.lab_entries import BoardEntry
from hilt.targets.pool.lease import Queue, confirm_lease
from hilt.targets.pool.waiting import first_free
from hilt.targets.remote.agent import leases
from hilt.targets.remote.session import agent_for
from support.soak_witness import tickets
from support.sshd import sshd

HOLDER = """
import sys
from hilt.targets.lab_entries import BoardEntry
from hilt.targets.pool.waiting import first_free
with first_free([("theirs", BoardEntry.model_validate_json(sys.argv[1]))], "the nightly run"):
    print("held", flush=True)
    sys.stdin.read()
"""


def board(port, **keys):
    return BoardEntry(platform="corstone-300", engine="board", serial=str(port), **keys)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def remote(tmp_path, monkeypatch):
    with sshd(tmp_path / "sshd") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield {"ssh": server.alias, "python": sys.executable}


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_killed_holder_frees_the_board_within_seconds(tmp_path, request, over_ssh):
    port = tmp_path / "it's $(a) port"
    theirs = board(port, **(request.getfixturevalue("remote") if over_ssh else {}))
    command = [sys.executable, "-c", HOLDER, theirs.model_dump_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        named = rf"(?s)busy for 0.2 s.*mine is held by \S+@\S+, process {holder.pid}, the nightly run"
        with (
            pytest.raises(DeviceError, match=named),
            first_free([("mine", board(port, lease_timeout=0.2))], ""),
        ):
            pass
        holder.kill()
        with first_free([("mine", board(port, lease_timeout=10))], ""):
            assert len(tickets(tmp_path)) == 1
    assert not tickets(tmp_path)


def test_first_come_first_served(tmp_path):
    queue = Queue("a", board(tmp_path / "port"))
    line = [queue.join(f"number {index}") for index in range(12)]
    for _ in range(12):
        assert [len(ticket.ahead()) for ticket in line] == list(range(12))
        line.pop(0).leave()
        line.append(queue.join("again"))
    for ticket in line:
        ticket.leave()
    assert not tickets(tmp_path)


def test_a_board_is_known_by_its_port_even_while_its_link_is_gone(tmp_path, stack):
    link, port = tmp_path / "by-id", tmp_path / "ttyUSB1"
    link.symlink_to(port)
    stack.enter_context(first_free([("a", board(link))], ""))
    assert Queue("other name", board(port)).users()
    link.unlink()
    assert Queue("other name", board(link)).users()
    assert not Queue("a", board(tmp_path / "ttyUSB2")).users()


def test_a_waiter_takes_the_free_device_and_leaves_the_other_queue(tmp_path, stack):
    devices = [(name, board(tmp_path / name)) for name in "ab"]
    assert [stack.enter_context(first_free(devices, ""))[0] for _ in devices] == ["a", "b"]
    assert len(tickets(tmp_path)) == 2


def test_ctrl_c_while_waiting_leaves_no_ticket(tmp_path, stack, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    devices = [("a", board(tmp_path / "a"))]
    stack.enter_context(first_free(devices, ""))
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", interrupt)
        with pytest.raises(KeyboardInterrupt), first_free(devices, ""):
            pass
    assert len(tickets(tmp_path)) == 1


def test_a_new_connection_does_not_inherit_the_lease(tmp_path, remote):
    entry = board(tmp_path / "a", **remote, lease_timeout=10)
    with first_free([("a", entry)], ""):
        confirm_lease()
        agent_for(entry.ssh, entry.python).close()
        with first_free([("a", entry)], ""):
            confirm_lease()
        with pytest.raises(DeviceError, match="lease on a was lost"):
            confirm_lease()


def test_only_dead_tickets_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "FOLDER", str(tmp_path))
    for name in ("2024.log", f"1.{'a' * 16}"):
        (tmp_path / name).touch()
    assert leases.queue(["gpu 0"]) == []
    assert [path.name for path in tmp_path.iterdir()] == ["2024.log"]


def test_the_folder_is_open_to_all_users_and_follows_no_link(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "FOLDER", str(tmp_path / "leases"))
    queue = Queue("a", board(tmp_path / "a"))
    ticket = queue.join("")
    (file,) = Path(leases.FOLDER).iterdir()
    assert (file.parent.stat().st_mode & 0o7777, file.stat().st_mode & 0o777) == (0o777, 0o644)
    ticket.leave()
    file.parent.rmdir()
    file.parent.symlink_to(tmp_path)
    with pytest.raises(DeviceError, match=r"a cannot be leased: .*leases"):
        queue.join("")
