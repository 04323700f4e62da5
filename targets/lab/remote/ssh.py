"""A process on another host. All of a host's processes share one SSH connection."""

import os
import shlex
import threading
from contextlib import suppress

import paramiko

from hilt.targets.errors import DeviceError

from .agent.processes import TAIL
from .ssh_route import CONNECT_S, FAILURES, Route

_HANG_UP_S = 1.0


class _Shared:
    """A connection, for as long as it has users."""

    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._route: Route | None = None
        self._users: list[Route] = []
        self._changing = threading.Lock()

    def take(self) -> Route:
        with self._changing:
            if self._route not in self._users or not (self._route and self._route.transport.is_active()):
                self._route = Route(self._destination)
            self._users.append(self._route)
            return self._route

    def give_back(self, route: Route) -> None:
        with self._changing:
            self._users.remove(route)
            if route not in self._users:
                route.close()


_hosts: dict[tuple[int, str], _Shared] = {}


class SshTransport:
    def __init__(self, destination: str, argv: list[str]) -> None:
        self._shared = _hosts.setdefault((os.getpid(), destination), _Shared(destination))
        self._route = self._shared.take()
        try:
            self._channel = self._start(argv)
        except BaseException:
            self._shared.give_back(self._route)
            raise
        self._errors = b""
        self._drain = threading.Thread(target=self._keep_errors, name="hilt-ssh", daemon=True)
        self._drain.start()

    def recv(self, size: int) -> bytes:
        return self._channel.recv(size)

    def sendall(self, data: bytes) -> None:
        # paramiko's own copies what is left after each packet, which takes quadratic time.
        sent = 0
        try:
            while sent < len(data):
                if not (count := self._channel.send(data[sent : sent + (1 << 15)])):
                    raise EOFError
                sent += count
        except paramiko.SSHException as error:
            raise EOFError from error

    def close(self, wait_s: float) -> tuple[int | None, str]:
        status = None
        try:
            with self._route.deadline(wait_s + _HANG_UP_S), suppress(*FAILURES):
                self._channel.shutdown_write()
                if self._channel.status_event.wait(wait_s):
                    status = self._channel.recv_exit_status()
                    self._drain.join(_HANG_UP_S / 2)
                self._channel.close()
        finally:
            self._shared.give_back(self._route)
        return status, self._errors.decode(errors="replace").strip()

    def _start(self, argv: list[str]) -> paramiko.Channel:
        home = "~/" if argv[0].startswith("~/") else ""
        with self._route.deadline(CONNECT_S):
            try:
                channel = self._route.transport.open_session()
                channel.exec_command(f"exec {home}{shlex.join([argv[0].removeprefix(home), *argv[1:]])}")
            except FAILURES as error:
                raise DeviceError(f"logged in, but the host starts no command: {error}") from error
        return channel

    def _keep_errors(self) -> None:
        """Unread, stderr would use up the channel's window and stall stdout."""
        with suppress(*FAILURES):
            while data := self._channel.recv_stderr(1 << 16):
                self._errors = (self._errors + data)[-TAIL:]
