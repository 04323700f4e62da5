"""hilt's agent on a host, as the rest of hilt sees it."""

import atexit
import hashlib
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hilt.targets.errors import DeviceError

from .connection import PYTHON_ARGUMENTS, Connection, Lost
from .transport import LocalTransport, Transport

SILENCE_S = 30.0
"""After this long without a heartbeat, each end gives the other up."""

_START_S = 30.0
_KILL_S = 4.0  # Past a deadline that the agent keeps, for it to end the process and say so.
_SLOWEST_BYTES_PER_S = 100_000


class Completed(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes


class CallError(DeviceError):
    """The function raised an exception. The connection is still good."""

    def __init__(self, host: str, reason: str = "", errno: int | None = None) -> None:
        super().__init__(f"{host}: {reason}" if reason else host)
        self.reason = reason
        self.errno = errno


class Agent:
    """Connects at the first call, and again at the first call after a failure. Threads may share it."""

    def __init__(self, ssh: str | None, python: str | None = None, silence_s: float = SILENCE_S) -> None:
        self.ssh = ssh
        self.name = ssh or "this machine"
        self.generation = 0
        self._python = python or ("python3" if ssh else sys.executable)
        self._silence_s = silence_s
        self._connection: Connection | None = None
        self._connecting = threading.Lock()

    @property
    def is_connected(self) -> bool:
        """False once the connection is known to be over, and with it all that the agent held."""
        return self._connection is not None and self._connection.problem is None

    def call(self, function: str, *args: Any, timeout_s: float) -> Any:
        """Calls "module.function" of the agent. A passed deadline ends the connection."""
        try:
            reply = self._connect().ask(function, args, timeout_s)
        except (Lost, DeviceError) as error:
            raise DeviceError(f"{self.name}: {error}") from error
        if "error" in reply:
            raise CallError(self.name, reply["error"], reply["errno"])
        return reply["result"]

    def call_in_child(
        self, key: str, function: str, *args: Any, env: Mapping[str, str] | None = None, timeout_s: float
    ) -> Any:
        """As `call`, in the child of that key. A crash, a passed deadline or another `env` replaces it."""
        return self.call(
            "children.call", key, function, args, dict(env or {}), timeout_s, timeout_s=timeout_s + _KILL_S
        )

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout_s: float,
        setting: str | None = None,
    ) -> Completed:
        """`env` adds to the host's. `setting` is the lab file's key to blame if the program is missing."""
        request = (list(argv), stdin, dict(env or {}), timeout_s, setting)
        return Completed(*self.call("processes.run", *request, timeout_s=timeout_s + _KILL_S))

    def put(self, data: bytes, suffix: str = "") -> str:
        """Its path on the host, which lasts at least until 64 other files have been put."""
        timeout_s = _START_S + len(data) / _SLOWEST_BYTES_PER_S
        path = self.call("cache.find", hashlib.sha256(data).hexdigest() + suffix, timeout_s=timeout_s)
        return str(path or self.call("cache.store", data, suffix, timeout_s=timeout_s))

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _connect(self) -> Connection:
        with self._connecting:
            if self._connection is None or not self.is_connected:
                self.close()
                connection = Connection(self._open(), self._python, self._silence_s, is_local=not self.ssh)
                connection.await_greeting(_START_S)
                self._connection = connection
                self.generation += 1
            return self._connection

    def _open(self) -> Transport:
        if self.ssh is None:
            return LocalTransport([str(Path(self._python).expanduser()), *PYTHON_ARGUMENTS])
        from .ssh import SshTransport  # paramiko is slow to load.

        return SshTransport(self.ssh, [self._python, *PYTHON_ARGUMENTS])


_agents: dict[tuple[str | None, str | None], Agent] = {}


def agent_for(ssh: str | None, python: str | None = None) -> Agent:
    return _agents.setdefault((ssh, python), Agent(ssh, python))


@atexit.register
def close_agents() -> None:
    for agent in list(_agents.values()):
        agent.close()


if hasattr(os, "register_at_fork"):  # A forked process must neither use nor close its parent's connections.
    os.register_at_fork(after_in_child=_agents.clear)
