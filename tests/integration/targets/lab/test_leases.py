"""The queue for a device, between real processes."""

import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from campaigns.soak_witness import tickets
from hilt.harness import DeviceError
from hilt.targets.lab.pool.lease import Queue, Ticket, confirm_lease
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.lab.remote.agent import leases
from hilt.targets.lab.remote.session import agent_for
from hilt.targets.platforms.corstone.keys import BoardEntry
from stand_ins.sshd import sshd

HOLDER = """
import sys
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.platforms.corstone.keys import BoardEntry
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
def server(tmp_path, monkeypatch):
    with sshd(tmp_path / "sshd") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def remote(server):
    return {"ssh": server.alias, "python": sys.executable}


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
        assert [len(ticket.claim()) for ticket in line] == list(range(12))
        line.pop(0).leave()
        line.append(queue.join("again"))
    for ticket in line:
        ticket.leave()
    assert not tickets(tmp_path)


def start(stack, entry):
    command = [sys.executable, "-c", HOLDER, entry.model_dump_json()]
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    stack.callback(process.kill)
    return process


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_spoken(process):
    return bool(select.select([process.stdout], [], [], 0)[0])


@pytest.mark.parametrize("link", ["local", "ssh", "ssh that ends meanwhile"])
def test_a_suspended_waiter_is_overtaken_and_then_waits_its_turn(tmp_path, request, stack, link):
    mine = board(tmp_path / "a", lease_timeout=20)
    keys = {} if link == "local" else request.getfixturevalue("remote")
    queue = Queue("a", mine)
    with first_free([("a", mine)], ""):
        waiter = start(stack, board(tmp_path / "a", **keys))
        until(lambda: len(queue.users()) == 2)
        time.sleep(0.2)  # for it to finish joining
        waiter.send_signal(signal.SIGSTOP)
        time.sleep(0.2)  # for its agent to answer its last question
    if link.endswith("meanwhile"):
        server = request.getfixturevalue("server")
        server.crash()
        server.start()
    with first_free([("a", mine)], "the one that overtook"):
        waiter.send_signal(signal.SIGCONT)
        until(lambda: len(queue.users()) == 2 or waiter.poll() is not None)
        assert "overtook" in queue.users()[0]
        assert not has_spoken(waiter)
    assert waiter.stdout.readline() == b"held\n"
    waiter.stdin.close()
    assert waiter.wait(30) == 0


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "FOLDER", str(tmp_path / "leases"))
    return tmp_path / "leases"


def test_waiting_takes_no_lock_that_a_suspended_waiter_would_keep(tmp_path, own_folder, stack):
    queue = Queue("a", board(tmp_path / "a"))
    first, second = queue.join("first"), queue.join("second")
    stack.callback(os.close, folder := os.open(own_folder, os.O_RDONLY))
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert (first.claim(), len(second.claim())) == ([], 1)
    first.leave()
    assert second.claim() == []
    second.leave()
    assert not list(own_folder.iterdir())


def test_a_holder_is_never_overtaken(tmp_path, own_folder, monkeypatch):
    monkeypatch.setattr(leases, "_ASLEEP_S", 0)
    queue = Queue("a", board(tmp_path / "a"))
    holder, waiter = queue.join("holder"), queue.join("waiter")
    assert (holder.claim(), len(waiter.claim())) == ([], 1)
    assert holder.is_held()
    holder.leave()
    waiter.leave()


def test_a_waiter_that_is_suspended_as_it_claims_gets_no_lease(tmp_path, own_folder, monkeypatch):
    queue, living = Queue("a", board(tmp_path / "a")), leases._living
    slow, quick = queue.join("slow"), queue.join("quick")

    def look_and_fall_asleep(folder):
        seen = living(folder)
        monkeypatch.setattr(leases, "_living", living)
        monkeypatch.setattr(leases, "_ASLEEP_S", 0)
        assert quick.claim() == []
        monkeypatch.setattr(leases, "_ASLEEP_S", 60)
        return seen

    monkeypatch.setattr(leases, "_living", look_and_fall_asleep)
    assert slow.claim() is None
    slow.leave()
    assert quick.is_held()
    quick.leave()
    assert not list(own_folder.iterdir())


def test_tickets_of_the_first_release_exclude_and_are_excluded(tmp_path, own_folder, monkeypatch):
    """That release counts each locked file whose name starts with a number, and marks no holder."""

    def counted():
        files = [file for file in own_folder.iterdir() if file.name.partition(".")[0].isdecimal()]
        for file in files:
            with file.open() as opened, pytest.raises(BlockingIOError):
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return {int(file.name.partition(".")[0]): json.loads(file.read_text())["names"] for file in files}

    monkeypatch.setattr(leases, "_ASLEEP_S", 0)
    own_folder.mkdir()
    name = f"port {tmp_path / 'a'}"
    with (own_folder / f"1.{'a' * 16}").open("w") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        print(json.dumps({"version": 1, "names": [name], "note": "older"}), file=theirs, flush=True)
        mine = Queue("a", board(tmp_path / "a")).join("")
        assert mine.claim()[0].startswith("older")
        assert sorted(counted()) == [1, 2]
    assert mine.claim() == []
    assert name in counted()[2]
    mine.leave()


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


def test_a_grant_from_a_connection_that_has_ended_is_no_lease(tmp_path, remote, monkeypatch):
    entry, claim = board(tmp_path / "a", **remote, lease_timeout=10), Ticket.claim

    def claim_and_lose_the_connection(ticket):
        monkeypatch.setattr(Ticket, "claim", claim)
        assert claim(ticket) == []
        agent_for(entry.ssh, entry.python).close()
        return []

    monkeypatch.setattr(Ticket, "claim", claim_and_lose_the_connection)
    with first_free([("a", entry)], ""):
        confirm_lease()


def test_only_dead_tickets_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "FOLDER", str(tmp_path))
    for name in ("2024.log", f"1.{'a' * 16}", f"waiting.1.{'a' * 16}", f"waiting.2.{'b' * 16}"):
        (tmp_path / name).touch()
    leases.leave(leases.join(["gpu 0"], ""))
    assert leases.queue(["gpu 0"]) == []
    assert [path.name for path in tmp_path.iterdir()] == ["2024.log"]


def test_the_folder_is_open_to_all_users_and_follows_no_link(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "FOLDER", str(tmp_path / "leases"))
    queue = Queue("a", board(tmp_path / "a"))
    ticket = queue.join("")
    assert ticket.claim() == []
    (file,) = Path(leases.FOLDER).iterdir()
    assert (file.parent.stat().st_mode & 0o7777, file.stat().st_mode & 0o777) == (0o777, 0o644)
    ticket.leave()
    file.parent.rmdir()
    file.parent.symlink_to(tmp_path)
    with pytest.raises(DeviceError, match=r"a cannot be leased: .*leases"):
        queue.join("")
