"""A real OpenSSH server on loopback, with throwaway keys and a home folder of its own."""

import getpass
import os
import select
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.simulator_checks import descendants


@dataclass
class Server:
    folder: Path
    port: int
    alias: str

    def __post_init__(self):
        self.home = self.folder / "home"
        self.config = self.folder / "config"
        self.known_hosts = self.folder / "known_hosts"
        self.key = self.folder / "user_key"
        self.log = self.folder / "sshd.log"
        self.env = {"HILT_SSH_CONFIG": str(self.config)}
        self._process = None

    def start(self):
        self.log.touch()
        command = [_program(), "-D", "-f", self.folder / "sshd_config", "-E", self.log]
        starts = self.log.read_text().count("Server listening")
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 20
        while self.log.read_text().count("Server listening") == starts:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"sshd did not start:\n{self.log.read_text()}")
            time.sleep(0.01)

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        """The listener alone."""
        if self._process:
            self._process.kill()
            self._process.wait(10)

    def crash(self):
        """As when its host goes down: with every connection and all that runs under them. Until `start`."""
        self._process.send_signal(signal.SIGSTOP)  # so that it accepts no more
        for pid in descendants(self._process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.stop()

    def host_key(self, name="host_key"):
        return " ".join((self.folder / f"{name}.pub").read_text().split()[:2])

    def section(self, alias=None, **changes):
        """A Host section that leads here. An option that is set to None is left out."""
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": getpass.getuser(),
            "IdentityFile": f'"{self.key}"',
            "IdentityAgent": "none",
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            "GlobalKnownHostsFile": "none",
        } | changes
        lines = [f"  {key} {value}\n" for key, value in options.items() if value is not None]
        return f"Host {alias or self.alias}\n{''.join(lines)}"

    def logins(self):
        return self.log.read_text().count("Accepted publickey")


def make_key(path, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True, timeout=30)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _program():
    return shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


@contextmanager
def sshd(folder):
    if not _program():
        pytest.skip("needs OpenSSH's server (Debian: openssh-server)")
    if os.getuid() == 0:  # Its service makes this folder, and no service runs in a container.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    port = free_port()
    server = Server(Path(folder).absolute(), port, f"lab-host-{port}")
    server.home.mkdir(parents=True)
    _write_files(server)
    try:
        server.start()
        yield server
    finally:
        _close_agents(server)
        server.stop()


def _write_files(server):
    folder = server.folder
    make_key(server.key)
    make_key(folder / "host_key")
    make_key(folder / "other_host_key", "ecdsa")
    shutil.copy(f"{server.key}.pub", folder / "authorized_keys")
    server.known_hosts.write_text(f"[127.0.0.1]:{server.port} {server.host_key()}\n")
    server.config.write_text(server.section())
    (folder / "sshd_config").write_text(
        f"""ListenAddress 127.0.0.1:{server.port}
HostKey "{folder}/host_key"
HostKey "{folder}/other_host_key"
AuthorizedKeysFile "{folder}/authorized_keys"
SetEnv "HOME={server.home}"
PidFile none
StrictModes no
UsePAM no
PermitUserRC no
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 100
"""
    )


def _close_agents(server):
    """A connection outlives the listener that accepted it."""
    from hilt.targets.lab.remote import session

    for (ssh, _), agent in list(session._agents.items()):
        if ssh == server.alias:
            agent.close()


class Relay:
    """A network path to a loopback port. After `freeze()` it forwards nothing, and closes nothing."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._peers, self._frozen = {}, set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._forward, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._thread.join(10)
        for each in (self._listener, *self._peers):
            each.close()

    def freeze(self):
        """The connections that exist. New ones work."""
        self._frozen = set(self._peers)

    def _forward(self):
        while not self._stopping.is_set():
            for source in select.select([self._listener, *self._peers.keys() - self._frozen], [], [], 0.02)[
                0
            ]:
                if source is self._listener:
                    near, far = source.accept()[0], socket.create_connection(self._target, 5)
                    self._peers |= {near: far, far: near}
                elif source in self._peers and source not in self._frozen:
                    self._pass_on(source)

    def _pass_on(self, source):
        with suppress(OSError):
            if data := source.recv(1 << 16):
                self._peers[source].sendall(data)
                return
        self._peers.pop(self._peers[source]).close()
        self._peers.pop(source).close()
