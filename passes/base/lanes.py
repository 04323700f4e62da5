"""Threads that take turns at hilt's own code, and overlap only while they wait for a device or a tool.

So nothing but an engine has to be safe for threads. Outside a lane, the functions here add nothing.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import ConfigError

VARIABLE = "HILT_CORES"

_MOST_CORES = 8
"""By default. Each takes a worker process, and more than these would wait for their turns."""

_LOOK_EVERY_S = 0.05


class Crew:
    """What the lanes of one job share."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.interruption: BaseException | None = None
        """What has struck the main thread, such as Ctrl-C. Each lane raises it too, at its next wait."""


_crew: ContextVar[Crew | None] = ContextVar("crew", default=None)
_turn: ContextVar[Crew | None] = ContextVar("turn", default=None)


def usable_cores() -> int:
    """This process's share of the machine. The other workers of pytest-xdist have theirs."""
    if text := os.environ.get(VARIABLE, "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= 256):
            raise ConfigError(f"{VARIABLE} is {text!r}; set it to a number from 1 to 256, or unset it")
        return int(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(1, cores // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))), _MOST_CORES)


@contextmanager
def in_turn(crew: Crew) -> Iterator[None]:
    with crew.turn:  # Its holder only computes.
        tokens = _crew.set(crew), _turn.set(crew)
        try:
            yield
        finally:
            _crew.reset(tokens[0])
            _turn.reset(tokens[1])


@contextmanager
def giving_way() -> Iterator[None]:
    """Around a wait, in which the other lanes go on."""
    if (crew := _turn.get()) is None:
        yield
        return
    token = _turn.set(None)
    crew.turn.release()
    try:
        yield
    finally:
        crew.turn.acquire()
        _turn.reset(token)


def raise_if_interrupted() -> None:
    """For every loop that waits, since signals reach only the main thread."""
    if (crew := _crew.get()) and crew.interruption:
        raise crew.interruption


def wait_until(is_ready: Callable[[float], object], timeout_s: float) -> bool:
    """`is_ready` waits for up to the seconds that it is given. False if the time ran out."""
    deadline = time.monotonic() + timeout_s
    while True:
        left_s = max(0, deadline - time.monotonic())
        if is_ready(min(left_s, _LOOK_EVERY_S) if _crew.get() else left_s):
            return True
        raise_if_interrupted()
        if time.monotonic() >= deadline:
            return False


def pause(seconds: float) -> None:
    wait_until(time.sleep, seconds)
