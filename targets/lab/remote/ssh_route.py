"""An SSH connection to a host, through the jump hosts or proxy command that lead there."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import paramiko

from hilt.targets.errors import DeviceError

from .agent.processes import TAIL
from .ssh_config import HostConfig, look_up
from .ssh_keys import KnownKeys, log_in

CONNECT_S = 20
FAILURES = (OSError, EOFError, paramiko.SSHException)
_KEEPALIVE_S = 15
_MOST_HOPS = 8
_LOG = "hilt.ssh"

# Without a handler, paramiko's thread would print a traceback beside each error that hilt reports.
logging.getLogger(_LOG).addHandler(logging.NullHandler())


class Route:
    def __init__(self, destination: str) -> None:
        self._held = ExitStack()
        self._socket: socket.socket | None = None
        self._proxy_errors: IO[bytes] | None = None
        try:
            previous = None
            for config in _hops(destination):
                self.transport = previous = self._connect(config, previous)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[threading.Event]:
        """Several of paramiko's waits have no timeout, but all end when the socket does. Set if it passed."""
        passed = threading.Event()

        def expire() -> None:
            passed.set()
            self.cut()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield passed
        finally:
            timer.cancel()

    def cut(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        with suppress(*FAILURES):
            self._held.close()

    def _connect(self, config: HostConfig, previous: paramiko.Transport | None) -> paramiko.Transport:
        known, seconds = KnownKeys(config), config.number("connecttimeout") or CONNECT_S
        with self.deadline(seconds) as passed:
            try:
                transport = paramiko.Transport(self._reach(config, previous, seconds))
                self._held.callback(transport.close)
                transport.set_log_channel(_LOG)
                transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = seconds + 1
                security = transport.get_security_options()
                security.key_types = known.known_first(security.key_types)
                transport.start_client(timeout=seconds + 1)
                known.check(transport.get_remote_server_key())
                log_in(transport, config)
            except (*FAILURES, DeviceError) as error:
                if isinstance(error, DeviceError) and not passed.is_set():
                    raise
                cause = f"no answer within {seconds} s" if passed.is_set() else str(error) or "it hung up"
                raise DeviceError(
                    f"cannot connect to {config.hostname} port {config.number('port')}: {cause}. "
                    f"Check that `{config.command}` works.{self._proxy_said()}"
                ) from error
        transport.set_keepalive(config.number("serveraliveinterval") or _KEEPALIVE_S)
        return transport

    def _reach(
        self, config: HostConfig, previous: paramiko.Transport | None, seconds: float
    ) -> socket.socket | paramiko.Channel:
        address = (config.hostname, config.number("port"))
        if previous:
            return previous.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=seconds)
        if command := config.get("proxycommand"):
            self._socket, theirs = socket.socketpair()
            self._held.enter_context(self._socket)
            self._proxy_errors = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with theirs:
                proxy = subprocess.Popen(
                    ["/bin/sh", "-c", f"exec {config.expand(command)}"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._proxy_errors,
                    start_new_session=True,  # No terminal, so no prompt.
                )
            self._held.callback(_end, proxy)
        else:
            self._socket = self._held.enter_context(socket.create_connection(address, seconds))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._socket

    def _proxy_said(self) -> str:
        text = os.pread(self._proxy_errors.fileno(), TAIL, 0) if self._proxy_errors else b""
        return f"\nProxyCommand said: {text.decode(errors='replace').strip()}" if text else ""


def _hops(destination: str) -> list[HostConfig]:
    """In order of connection. As in ssh, only the first of a list of jump hosts adds jumps of its own."""
    hops = [look_up(destination)]
    while jumps := hops[0].get("proxyjump"):
        hops[:0] = [look_up(jump) for jump in hops[0].expand(jumps).split(",")]
        if len(hops) > _MOST_HOPS + 1:
            raise DeviceError(
                f"ProxyJump leads through more than {_MOST_HOPS} hosts. Give the jump host `ProxyJump none`."
            )
    return hops


def _end(proxy: subprocess.Popen[bytes]) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(proxy.pid, signal.SIGKILL)
        proxy.wait(1)
