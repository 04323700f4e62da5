"""The worker process's own side: takes calls from its parent until that ends."""

import fcntl
import os
import pickle
import resource
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from .errors import HiltError, ToolError
from .worker import own_files_loaded, with_log


def serve(descriptor: str, *modules: str) -> None:
    _end_with_parent()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for native code to return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core files in the user's project
    os.set_inheritable(int(descriptor), False)
    connection = Connection(int(descriptor))
    for module in modules:
        with suppress(Exception):  # the call that needs it says what is wrong
            import_module(module)
    told: set[tuple[int, str]] = set()
    with suppress(EOFError):
        while True:
            tool, sys.path[:], directory = connection.recv()
            os.chdir(directory)
            connection.send_bytes(_answer(connection.recv_bytes(), tool, told))
            told = own_files_loaded()


def _answer(call: bytes, tool: str, told: set[tuple[int, str]]) -> bytes:
    """The files that are new since `told`, whether the call raised, and its exception or result."""

    def packed(has_failed: bool, outcome: object) -> bytes:
        news = set() if own_files_loaded() is told else own_files_loaded() - told
        return pickle.dumps((news, has_failed, outcome), pickle.HIGHEST_PROTOCOL)

    try:
        function, args = pickle.loads(call)
        return packed(False, function(*args))
    except Exception as error:
        if not isinstance(error, HiltError):
            frames = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"In the worker process:\n{frames}{with_log(f'raised by {tool}')}")
        try:
            answer = packed(True, error)
            pickle.loads(answer)
        except Exception:  # not every exception survives pickling
            return packed(True, ToolError(with_log(f"{tool} raised {type(error).__name__}: {error}")))
        return answer


def _end_with_parent() -> None:
    """Die when stdin closes, which happens however the parent ends."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)

    if sys.platform == "linux":
        # The kernel does the killing, since a thread cannot run while a hung tool holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
