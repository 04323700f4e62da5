"""Runs native tools in one long-lived child process, so that an abort in one fails a call and not pytest."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from multiprocessing import Pipe
from typing import Any, TypeVar, cast

from .errors import ToolError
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
    global _worker
    call = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
    with _lock:
        if _worker is None or not _worker.is_alive():
            stop_worker()
            _worker = _Worker()
        worker = _worker
        try:
            failed, outcome = worker.call(call, tool, timeout_s)
        except BaseException:
            stop_worker()
            raise
    if failed:
        raise outcome
    return cast(_Result, outcome)


def start_worker(*modules: str) -> None:
    """If there is no worker, start one that imports `modules` while this process is busy with its own."""
    global _worker
    if _worker is None:
        with _lock:
            _worker = _worker or _Worker(modules)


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
    return own_files_loaded() | (_worker.files if _worker else set())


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
    global _worker
    worker, _worker = _worker, None
    if worker is not None:
        worker.kill()
        worker.close()


class _Worker:
    def __init__(self, modules: Sequence[str] = ()) -> None:
        self.files: set[tuple[int, str]] = set()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (lives until `close`)
        self._connection, child_end = Pipe()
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
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self._process.kill()  # which also ends a blocked send or receive

        deadline = threading.Timer(timeout_s, expire)
        deadline.daemon = True
        self._log.seek(0)  # the child shares this position
        self._log.truncate()
        try:
            deadline.start()
            self._connection.send((tool, import_path(), working_directory()))
            self._connection.send_bytes(call)
            chores = _chores.get(None)
            while chores and not self._connection.poll():
                with suppress(Exception):
                    chores.pop()()
            self.files |= self._connection.recv()
            return cast(tuple[bool, Any], self._connection.recv())
        except (EOFError, OSError):
            ending = f"did not finish in {timeout_s:g} s" if expired.is_set() else self._ending()
            raise ToolError(with_log(f"{tool} {ending}", self._log.fileno())) from None
        finally:
            deadline.cancel()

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
        self._log.close()


def _disown_worker() -> None:
    """A forked process must neither talk to its parent's worker nor keep it alive."""
    global _lock, _worker
    if _worker is not None:
        _worker.close()
    _lock, _worker = threading.Lock(), None


_lock = threading.Lock()
_worker: _Worker | None = None
atexit.register(stop_worker)
os.register_at_fork(after_in_child=_disown_worker)
