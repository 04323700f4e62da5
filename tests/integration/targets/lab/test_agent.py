"""The agent, as a child process and behind a real OpenSSH server."""

import ast
import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.lab.remote.agent import cache, wire
from hilt.targets.lab.remote.session import Agent, agent_for
from stand_ins.sshd import Relay, sshd

AWKWARD = "a b 'c' \"d\" $(touch made) `e` ; * \\ é"
PROBE = """
import fcntl, os, subprocess, sys, time
held = []
def echo(value):
    print("noise")
    return value
def pid():
    return os.getpid()
def variable(name):
    return os.environ.get(name)
def lock(path):
    held.append(open(path, "w"))
    fcntl.flock(held[-1], fcntl.LOCK_EX)
def crash():
    print("last words", file=sys.stderr, flush=True)
    os.kill(os.getpid(), 9)
def sleep():
    time.sleep(60)
def refuse():
    raise RuntimeError("no such GPU")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The agent's files, and one more."""
    folder = tmp_path_factory.mktemp("sources")
    for file in Path(wire.__file__).parent.glob("*.py"):
        shutil.copy(file, folder)
    (folder / "probe.py").write_text(PROBE)
    return folder


@pytest.fixture(autouse=True)
def _surroundings(monkeypatch, tmp_path, sources):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("hilt.targets.lab.remote.connection.SOURCES", sources)


@pytest.fixture
def alias(server, monkeypatch):
    monkeypatch.setenv("HILT_SSH_CONFIG", str(server.config))
    return server.alias


@pytest.fixture(params=["local", "ssh"])
def agent(request):
    with closing(Agent(request.getfixturevalue("alias") if request.param == "ssh" else None)) as agent:
        yield agent


@pytest.fixture
def local():
    with closing(Agent(None)) as agent:
        yield agent


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def is_locked(path):
    with path.open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def family(file):
    """A command that ignores SIGTERM, starts a child and one that leaves its group, and hangs."""
    script = 'trap "" TERM; sleep 60 & a=$!; setsid sleep 60 & echo $$ $a $! > "$0"; echo begun; wait'
    return ["sh", "-c", script, str(file)]


def test_random_values_survive_the_wire():
    draw = random.Random(5)

    def value(depth):
        if depth and draw.random() < 0.7:
            items = [value(depth - 1) for _ in range(draw.randrange(4))]
            return draw.choice([items, {f"{AWKWARD}{n}": item for n, item in enumerate(items)}])
        return draw.choice([None, True, -(1 << 70), 0.1, "\udcff\0", draw.randbytes(draw.randrange(9))])

    for _ in range(300):
        sent = value(4)
        stream = BytesIO(wire.BEAT + wire.encode(sent))
        assert wire.receive(lambda size, stream=stream: stream.read(min(size, 3))) == sent


def test_values_arguments_and_variables_arrive_as_they_are(agent):
    value = {"all": bytes(range(256)), "nested": [[b"", AWKWARD], None, 1.5]}
    assert agent.call("probe.echo", value, timeout_s=20) == value
    script = 'printf "%s|%s|" "$0" "$NAME"; cat; exit 3'
    done = agent.run(["sh", "-c", script, AWKWARD], stdin=b"\0\xff", env={"NAME": AWKWARD}, timeout_s=20)
    assert done == (3, f"{AWKWARD}|{AWKWARD}|".encode() + b"\0\xff", b"")
    with pytest.raises(DeviceError, match=r": no such GPU$"):
        agent.call("probe.refuse", timeout_s=20)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: agent.call("probe.echo", n, timeout_s=20), range(40))) == [*range(40)]
    assert agent.generation == 1


def test_10_mib_on_both_streams_at_once(agent):
    script = "head -c 10485760 /dev/zero & head -c 10485760 /dev/zero >&2; wait"
    assert agent.run(["sh", "-c", script], timeout_s=60) == (0, bytes(10 << 20), bytes(10 << 20))


def test_process_is_gone_when_its_deadline_is_reported(agent, tmp_path):
    with pytest.raises(DeviceError, match="did not end within 1 s, and was killed\nbegun"):
        agent.run(family(tmp_path / "pids"), timeout_s=1)
    assert [is_alive(pid) for pid in (tmp_path / "pids").read_text().split()] == [False] * 3
    assert agent.is_connected


def test_closing_ends_children_and_frees_locks(agent, tmp_path):
    agent.call("probe.lock", str(tmp_path / "lock"), timeout_s=20)
    child = agent.call_in_child("gpu", "probe.pid", timeout_s=20)
    assert is_locked(tmp_path / "lock")
    agent.close()
    assert (is_locked(tmp_path / "lock"), is_alive(child)) == (False, False)
    assert (agent.call("probe.echo", 1, timeout_s=20), agent.generation) == (1, 2)


def test_closing_ends_vulkans_runner(local, tmp_path, monkeypatch):
    """Or it would still use the GPU when the next holder gets the lease."""
    runner, pid = tmp_path / "scenario_runner/binaries/bin/scenario-runner", tmp_path / "pid"
    runner.parent.mkdir(parents=True)
    runner.write_text('#!/bin/sh\necho $$ > "$PID"\nexec sleep 30\n')
    runner.chmod(0o755)
    for module in ("scenario_runner/__init__.py", "emulation_layer.py"):
        (tmp_path / module).touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ThreadPoolExecutor() as pool:
        pool.submit(local.call, "vulkan.run", "", {"resources": []}, [], {"PID": str(pid)}, 30, timeout_s=30)
        eventually(lambda: pid.exists() and pid.read_text())
        local.close()
    assert not is_alive(int(pid.read_text()))


def test_children_end_when_the_agent_is_killed(agent):
    child = agent.call_in_child("gpu", "probe.pid", timeout_s=20)
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(agent.call_in_child, "gpu", "probe.sleep", timeout_s=60)
        time.sleep(0.2)
        os.kill(agent.call("probe.pid", timeout_s=20), signal.SIGKILL)
        with pytest.raises(DeviceError, match="agent was killed"):
            hung.result(20)
    eventually(lambda: not is_alive(child))


def test_everything_ends_when_hilt_is_killed(agent, tmp_path):
    pids = tmp_path / "pids"
    script = (
        "from hilt.targets.lab.remote.session import agent_for\n"
        f"agent_for({agent.ssh!r}).run({family(pids)!r}, timeout_s=60)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as hilt:
        try:
            eventually(lambda: pids.exists() and pids.read_text())
            processes = pids.read_text().split()
            processes.append(Path(f"/proc/{processes[0]}/stat").read_text().split()[3])  # The agent.
        finally:
            hilt.kill()
    eventually(lambda: not any(map(is_alive, processes)))


def test_path_that_stops_forwarding(server, tmp_path, monkeypatch):
    with Relay(server.port) as relay, closing(Agent("far", silence_s=2)) as agent:
        (tmp_path / "config").write_text(
            server.section("far", Port=relay.port, HostKeyAlias=f"[127.0.0.1]:{server.port}")
        )
        monkeypatch.setenv("HILT_SSH_CONFIG", str(tmp_path / "config"))
        agent.call("probe.lock", str(tmp_path / "lock"), timeout_s=20)
        child = agent.call_in_child("gpu", "probe.pid", timeout_s=20)
        time.sleep(2.5)
        assert is_locked(tmp_path / "lock"), "an idle connection lives on its heartbeats"
        relay.freeze()
        with pytest.raises(DeviceError, match=r"far: no answer to probe\.echo within 0\.3 s"):
            agent.call("probe.echo", bytes(20 << 20), timeout_s=0.3)
        eventually(lambda: not is_locked(tmp_path / "lock"))
        assert not is_alive(child)

        assert (agent.call("probe.echo", 1, timeout_s=20), agent.generation) == (1, 2)
        relay.freeze()
        with pytest.raises(DeviceError, match="silent for 2 s"):
            agent.call("probe.echo", 1, timeout_s=600)


def test_child_lasts_until_it_crashes_or_hangs(local):
    def pid():
        return local.call_in_child("gpu", "probe.pid", timeout_s=20)

    first = pid()
    with pytest.raises(DeviceError, match="no such GPU"):
        local.call_in_child("gpu", "probe.refuse", timeout_s=20)
    assert pid() == first
    with pytest.raises(DeviceError, match=r"crashed \(signal 9.*\nlast words"):
        local.call_in_child("gpu", "probe.crash", timeout_s=20)
    second = pid()
    with pytest.raises(DeviceError, match=r"did not end within 0\.2 s"):
        local.call_in_child("gpu", "probe.sleep", timeout_s=0.2)
    assert not is_alive(second)
    assert len({first, second, pid()}) == 3
    assert local.call_in_child("gpu", "probe.variable", "NAME", env={"NAME": "x"}, timeout_s=20) == "x"
    assert local.generation == 1


def test_cache_evicts_the_oldest_but_nothing_in_use(local, monkeypatch):
    monkeypatch.setenv("HILT_CACHE_MIB", "1")
    a, b, c, d = (bytes([n]) * 300_000 for n in range(4))
    used = Path(local.put(a))
    with closing(Agent(None)) as earlier:
        old, newer = Path(earlier.put(b)), Path(earlier.put(c))
    with closing(Agent(None)) as later:
        assert Path(later.put(d)).read_bytes() == d
    assert [path.exists() for path in (used, old, newer)] == [True, False, True]
    with pytest.raises(DeviceError, match="HILT_CACHE_MIB"):
        local.put(bytes(2 << 20))


def test_one_long_connection_keeps_to_the_limit(local, monkeypatch):
    monkeypatch.setenv("HILT_CACHE_MIB", "1")
    paths = [Path(local.put(bytes([n]) * 10_000)) for n in range(150)]
    assert sum(path.stat().st_size for path in paths[0].parent.iterdir()) <= 1 << 20
    assert all(path.exists() for path in paths[-cache.IN_USE :])


def test_only_the_agents_own_files_are_removed(local, tmp_path, monkeypatch):
    monkeypatch.setenv("HILT_CACHE_MIB", "1")
    foreign = [tmp_path / "hilt-agent" / name for name in ("files/partial-results.csv", "code/mine/tool.py")]
    for path in foreign:
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(2 << 20))
        os.utime(path.parent, (0, 0))
    local.put(b"program")
    assert all(path.exists() for path in foreign)


def test_folder_is_private_and_damage_is_repaired(local, tmp_path):
    path = Path(local.put(b"program"))
    inode = path.stat().st_ino
    assert (local.put(b"program"), path.stat().st_ino) == (str(path), inode)
    local.close()
    assert (tmp_path / "hilt-agent").stat().st_mode & 0o777 == 0o700
    (installed,) = tmp_path.glob("hilt-agent/code/*/*/server.py")
    for damaged in (path, installed):
        damaged.write_bytes(b"")
    assert Path(local.put(b"program")).read_bytes() == b"program"


def test_local_use_loads_no_paramiko():
    script = (
        "import sys, hilt.harness.plugin, hilt.targets.platforms.corstone.board.remote_host as host\n"
        "host.agent_for(None).run(['true'], timeout_s=20)\n"
        "print('paramiko' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"False\n"


def test_one_agent_per_host_which_connects_only_when_called():
    assert agent_for("no-such-host") is agent_for("no-such-host")
    assert agent_for("no-such-host").generation == 0


def test_ctrl_c_ends_the_command(agent, tmp_path):
    pids = tmp_path / "pids"

    def interrupt():
        eventually(lambda: pids.exists() and pids.read_text())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(interrupt)
            with pytest.raises(KeyboardInterrupt):
                agent.run(family(pids), timeout_s=60)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not any(map(is_alive, pids.read_text().split()))


def test_files_parse_as_python_3_8(sources):
    for file in sources.glob("*.py"):
        assert ast.parse(file.read_bytes(), file.name, feature_version=(3, 8)).body
