"""Runs native tools in one long-lived child process, so that an abort in one fails a call and not pytest."""

import atexit
import math
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast
from weakref import WeakSet

from .errors import ToolError
from .lanes import giving_way, wait_until
from .python_child import child_environment, command_to_serve, import_path, working_directory

_Result = TypeVar("_Result")

_LOG_TAIL_BYTES = 4000
_LOG_TAIL_LINES = 25
_EXIT_WAIT_S = 5

_chores: ContextVar[list[Callable[[], object]]] = ContextVar("chores")


def run_isolated(function: Callable[..., _Result], *args: Any, tool: str, timeout_s: float = 600) -> _Result:
    """Call the module-level `function` in the worker, and return its result or raise its exception.

    If the worker crashes or passes the deadline, a ToolError names `tool` and the next call gets a new
    worker. Calls from several threads take turns.
    """
    call, seat = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL), _seat.get(_shared)
    with giving_way(), seat.lock:
        if seat.worker is None or not seat.worker.is_alive():
            seat.stop()
            seat.worker = _Worker()
        try:
            failed, outcome = seat.worker.call(call, tool, timeout_s)
        except BaseException:
            seat.stop()
            raise
    if failed:
        raise outcome
    return cast(_Result, outcome)


def start_worker(*modules: str) -> None:
    """If there is no worker, start one that imports `modules` while this process is busy with its own."""
    if _shared.worker is None:
        with _shared.lock:
            _shared.worker = _shared.worker or _Worker(modules)


@contextmanager
def own_worker() -> Iterator[None]:
    """Calls in this block go to a worker that no other thread uses. It starts with the first of them."""
    token = _seat.set(seat := _Seat())
    try:
        yield
    finally:
        _seat.reset(token)
        seat.stop()


@contextmanager
def while_waiting(*chores: Callable[[], object]) -> Iterator[None]:
    """Work that this thread does while its next call keeps the worker busy, and which calls no worker.

    It is only a head start: a chore may be left undone, and its errors are dropped.
    """
    token = _chores.set(list(chores))
    try:
        yield
    finally:
        _chores.reset(token)


def files_loaded() -> set[tuple[int, str]]:
    """hilt's own source files that this process and the worker have imported, each with the process's id."""
    worker = _seat.get(_shared).worker
    return own_files_loaded() | (worker.files if worker else set())


def own_files_loaded() -> set[tuple[int, str]]:
    return _files_loaded(os.getpid(), len(sys.modules))


@lru_cache(maxsize=1)
def _files_loaded(process: int, module_count: int) -> set[tuple[int, str]]:
    modules = (module for name, module in sys.modules.copy().items() if name.startswith("hilt."))
    return {(process, file) for module in modules if (file := getattr(module, "__file__", None))}


def with_log(message: str, descriptor: int = 2) -> str:
    """`message` and the end of what the tool has printed in this call. For functions that the worker runs."""
    size = os.fstat(descriptor).st_size
    tail = os.pread(descriptor, _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES)).decode(errors="replace")
    lines = [line for line in tail.splitlines() if line.strip()][-_LOG_TAIL_LINES:]
    if not lines:
        return f"{message}; it printed nothing"
    return "\n    ".join([f"{message}; its log ends:", *lines])


def stop_worker() -> None:
    """End the worker, if there is one."""
    _shared.stop()


class _Seat:
    """Holds one worker after another."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.worker: _Worker | None = None
        _seats.add(self)

    def stop(self) -> None:
        worker, self.worker = self.worker, None
        if worker is not None:
            worker.kill()
            worker.close()


class _Worker:
    def __init__(self, modules: Sequence[str] = ()) -> None:
        self.files: set[tuple[int, str]] = set()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (lives until `close`)
        self._socket, child_end = socket.socketpair()
        self._socket.setblocking(True)
        child_end.setblocking(True)  # whatever default the user's code has set
        self._connection = Connection(os.dup(self._socket.fileno()))
        with child_end:
            descriptor = child_end.fileno()
            self._process = subprocess.Popen(
                command_to_serve("hilt.passes.base.worker_child", descriptor, *modules),
                env=child_environment(),
                stdin=subprocess.PIPE,  # never written: the child ends when this closes
                stdout=self._log,
                stderr=self._log,
                pass_fds=[descriptor],
            )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, call: bytes, tool: str, timeout_s: float) -> tuple[bool, Any]:
        """Whether the call raised, and its exception or result."""
        self._log.seek(0)  # the child shares this position
        self._log.truncate()
        # A send or a receive that is stuck for this long raises a BlockingIOError.
        limit = struct.pack("ll", *divmod(math.ceil(timeout_s * 1e6), 10**6))
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, limit)
        try:
            self._connection.send((tool, import_path(), working_directory()))
            self._connection.send_bytes(call)
            chores = _chores.get(None)
            while chores and not self._connection.poll():
                with suppress(Exception):
                    chores.pop()()
            if not wait_until(self._connection.poll, timeout_s):
                raise BlockingIOError
            files, failed, outcome = self._connection.recv()
        except (EOFError, OSError) as error:
            is_late = isinstance(error, BlockingIOError)
            ending = f"did not finish in {timeout_s:g} s" if is_late else self._ending()
            raise ToolError(with_log(f"{tool} {ending}", self._log.fileno())) from None
        self.files |= files
        return failed, outcome

    def _ending(self) -> str:
        try:
            status = self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if status >= 0:
            return f"ended its process with status {status}"
        hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
        return f"crashed ({signal.strsignal(-status)}{hint})"

    def kill(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._connection.close()
        self._socket.close()
        self._log.close()


def _disown_worker() -> None:
    """A forked process must neither talk to its parent's worker nor keep it alive."""
    for seat in _seats:
        if seat.worker is not None:
            seat.worker.close()
        seat.lock, seat.worker = threading.Lock(), None


_seats = WeakSet[_Seat]()
_shared = _Seat()
_seat: ContextVar[_Seat] = ContextVar("seat")
atexit.register(stop_worker)
os.register_at_fork(after_in_child=_disown_worker)
