"""Reaching a real OpenSSH server as the user's `ssh` would."""

import getpass
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.lab.remote.session import Agent
from stand_ins.sshd import free_port, make_key, sshd

AWKWARD = "a b 'c' \"d\" $(touch made)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("an sshd") / "with spaces") as server:
        yield server


@pytest.fixture
def config(server, tmp_path, monkeypatch):
    path = tmp_path / "config"
    path.write_text(server.section("gpu1"))
    monkeypatch.setenv("HILT_SSH_CONFIG", str(path))
    return path


@pytest.fixture
def known_hosts(server, config, tmp_path):
    path = tmp_path / "known hosts"
    config.write_text(server.section("gpu1", UserKnownHostsFile=f'"{tmp_path}/absent" "{path}"'))
    return path


def reaches(destination="gpu1", python=None):
    with closing(Agent(destination, python)) as agent:
        return agent.run(["echo", "here"], timeout_s=20).stdout == b"here\n"


def test_include_and_a_destination_that_overrides_user_and_port(server, config, tmp_path):
    (tmp_path / "lab.conf").write_text(server.section("gpu*", User="nobody", Port=free_port()))
    config.write_text(f"Include {tmp_path}/*.conf\n")
    assert reaches(f"{getpass.getuser()}@gpu7:{server.port}")


@pytest.mark.parametrize("key", ["host_key", "other_host_key"])
def test_hashed_known_hosts_with_any_one_of_the_hosts_keys(server, known_hosts, key):
    known_hosts.write_text(f"# a comment\n[127.0.0.1]:{server.port} {server.host_key(key)}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True, timeout=30)
    assert "127.0.0.1" not in known_hosts.read_text()
    assert reaches()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("", r"is unknown: ssh-ed25519 SHA256:.* run `ssh .*gpu1` once"),
        ("127.0.0.1 {right}\n", "is unknown"),
        ("{name} {wrong}\n", r"has changed: .*ssh-keygen -R '\[127.0.0.1\]:\d+' -f '.*known hosts'"),
        ("{name} {right}\n@revoked * {right}\n", "is revoked"),
    ],
)
def test_untrusted_host_key_is_refused_before_logging_in(server, config, known_hosts, lines, message):
    config.write_text(f"{config.read_text()}  StrictHostKeyChecking no\n")
    name = f"[127.0.0.1]:{server.port}"
    text = lines.format(name=name, right=server.host_key(), wrong=server.host_key("user_key"))
    known_hosts.write_text(text)
    logins = server.logins()
    with pytest.raises(DeviceError, match=message):
        reaches()
    assert (server.logins(), known_hosts.read_text()) == (logins, text)


def test_proxy_jump_checks_and_passes_every_hop(server, config, tmp_path):
    with sshd(tmp_path / "gate") as gate:
        config.write_text(server.section("gpu1", ProxyJump="gate,gate") + gate.section("gate"))
        assert reaches()
        assert gate.logins() == 2
        gate.known_hosts.write_text("")
        with pytest.raises(DeviceError, match=rf"\]:{gate.port} is unknown"):
            reaches()


def test_proxy_jump_in_a_circle(server, config):
    config.write_text(
        server.section("*", ProxyJump="a").replace("Host *", "Host gpu1 b")
        + server.section("a", ProxyJump="b")
    )
    with pytest.raises(DeviceError, match="more than 8 hosts"):
        reaches()


def test_proxy_command(server, config):
    logins = server.logins()
    config.write_text(
        server.section("gpu1", ProxyCommand=f"ssh -F '{server.config}' -W %h:%p {server.alias}")
    )
    assert reaches()
    assert server.logins() == logins + 2
    config.write_text(server.section("gpu1", ProxyCommand="no-such-proxy %h"))
    with pytest.raises(DeviceError, match=r"ProxyCommand said: .*no-such-proxy"):
        reaches()


def test_key_with_a_passphrase_works_only_through_the_ssh_agent(server, config, tmp_path, monkeypatch):
    key = shutil.copy(server.key, tmp_path / "key")
    subprocess.run(["ssh-keygen", "-qp", "-N", "a secret", "-f", key], check=True, timeout=30)
    config.write_text(server.section("gpu1", IdentityFile=key, IdentityAgent=None))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "s"))
    with pytest.raises(DeviceError, match=r"cannot log in .*passphrase.*ssh-add"):
        reaches()
    with subprocess.Popen(["ssh-agent", "-D", "-a", tmp_path / "s"], stdout=subprocess.PIPE) as ssh_agent:
        try:
            deadline = time.monotonic() + 20
            while subprocess.run(["ssh-add", "-q", server.key], timeout=30).returncode:
                assert time.monotonic() < deadline
            assert reaches()
        finally:
            ssh_agent.terminate()


def test_rsa_key_after_a_refused_one(server, config, tmp_path):
    stranger, rsa = make_key(tmp_path / "stranger"), make_key(tmp_path / "rsa", "rsa")
    with (server.folder / "authorized_keys").open("a") as file:
        file.write(rsa.with_suffix(".pub").read_text())
    config.write_text(server.section("gpu1", IdentityFile=stranger))
    with pytest.raises(DeviceError, match="stranger: refused"):
        reaches()
    config.write_text(f"{config.read_text()}  IdentityFile {rsa}\n")
    assert reaches()


def test_port_that_is_closed_or_never_speaks(server, config):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        config.write_text(server.section("gpu1", Port=mute.getsockname()[1], ConnectTimeout=1))
        with pytest.raises(DeviceError, match="no answer within 1 s"):
            reaches()
    with pytest.raises(DeviceError, match=r"gpu1: cannot connect to 127\.0\.0\.1 port \d+: .*refused"):
        reaches()


@pytest.mark.parametrize("destination", ["-V", "gpu 1", "gpu1:ssh", "$(gpu1)", "@gpu1"])
def test_malformed_destination(config, destination):
    with pytest.raises(DeviceError, match="is no SSH destination"):
        reaches(destination)


def test_mistake_in_the_configuration(config):
    config.write_text("Host gpu1\n  Prot 22\n")
    with pytest.raises(DeviceError, match=r"line 2: Bad configuration option: prot"):
        reaches()


def test_python_that_is_not_on_the_remote_path(config):
    with pytest.raises(DeviceError, match=r"cannot run `python-of-my-venv`.*PATH.*`python` in the lab file"):
        reaches(python="python-of-my-venv")


def test_noisy_python_at_an_awkward_path(server, config):
    """It prints what start-up files do, in a home folder with a module that would shadow Python's own."""
    python = server.home / AWKWARD
    python.write_text(
        "#!/bin/sh\nprintf 'Welcome\\377\\nhilt-agent '; head -c 3000000 /dev/zero >&2\n"
        f'cd; exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o700)
    (server.home / "json.py").write_text("raise SystemExit(9)")
    assert reaches(python=f"~/{AWKWARD}")
    assert reaches(python=str(python))


def test_two_interpreters_share_one_connection(server, config):
    logins = server.logins()
    with closing(Agent("gpu1")) as first:
        first.run(["true"], timeout_s=20)
        assert reaches(python=sys.executable)
        first.run(["true"], timeout_s=20)
        assert (server.logins(), first.generation) == (logins + 1, 1)
