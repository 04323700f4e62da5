"""Calls in long-lived children, for runtimes that may crash or hang."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import calls, processes, wire
from .server import take_streams

_START = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    f"import {__name__} as children; children.serve()"
)


class _Child:
    def __init__(self, env: dict[str, str] | None) -> None:
        self.env = env
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-X", "faulthandler", "-c", _START, str(Path(__file__).parents[1])]
            self.process = processes.start(argv, env, stdin=theirs, stdout=theirs, stderr=self.log)

    def ask(self, request: bytes, deadline: float) -> Any:
        def limited() -> socket.socket:
            self._socket.settimeout(max(deadline - time.monotonic(), 1e-3))
            return self._socket

        self.log.truncate(0)
        limited().sendall(request)
        return wire.receive(lambda size: limited().recv(size))

    def end(self) -> str:
        """What it wrote during its last call."""
        processes.end(self.process)
        self._socket.close()
        with self.log:
            return processes.tail(self.log)


_children: dict[str, _Child] = {}
_turns: dict[str, threading.Lock] = {}


def call(key: str, function: str, args: list[Any], env: dict[str, str] | None, timeout_s: float) -> Any:
    deadline = time.monotonic() + timeout_s
    with _turns.setdefault(key, threading.Lock()):
        child = _child(key, env or None)
        try:
            reply = child.ask(wire.encode({"id": 0, "function": function, "args": args}), deadline)
        except (OSError, EOFError, ValueError) as error:
            if isinstance(error, socket.timeout):
                problem = f"did not end within {timeout_s:g} s, and was killed"
            else:
                problem = f"crashed ({_fate(child.process)})"
            said = _children.pop(key).end()
            raise RuntimeError(f"{function} {problem}" + (f":\n{said}" if said else "")) from error
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply["result"]


def end(key: str) -> None:
    """Frees what that child holds, such as a GPU's memory."""
    if key in _children:
        _children.pop(key).end()


def serve() -> None:
    """The child's side."""
    requests, replies = take_streams()
    with os.fdopen(requests, "rb") as file, suppress(EOFError):
        while True:
            replies.write(calls.answer(wire.receive(file.read)))
            replies.flush()


def _child(key: str, env: dict[str, str] | None) -> _Child:
    if key in _children and (_children[key].env != env or _children[key].process.poll() is not None):
        end(key)
    if key not in _children:
        _children[key] = _Child(env)
    return _children[key]


def _fate(process: subprocess.Popen[bytes]) -> str:
    with suppress(subprocess.TimeoutExpired):
        status = process.wait(1)
        return f"status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
    return "it stopped answering"
