"""Does a job for each of many items in several lanes at once, and gives the results in the items' order."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from hilt.passes.base.lanes import Crew, in_turn
from hilt.passes.base.worker import own_worker

_Lane = TypeVar("_Lane")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

ALONE_S = 0.25
"""After the first item, which warms everything up. Shorter work is over before more workers have started."""

_MOST_AHEAD, _BYTES_AHEAD = 256, 16 << 20
"""Of the items that are read before their results are taken. They bridge a lane that stalls, as at a boot."""

_STOP_WAIT_S = 10.0


class Spread(Generic[_Lane]):
    """A context manager. Its threads have ended when it does, and so have their leases and workers."""

    def __init__(self, own: _Lane, lanes: Sequence[_Lane], item_bytes: int) -> None:
        """This thread works in `own` until the others are worth starting."""
        self._own, self._lanes, self._crew = own, lanes, Crew()
        self._queue = SimpleQueue[tuple[Callable[[_Lane], Any], Future[Any]] | None]()
        self._pending = deque[tuple[Any, Future[Any]]]()
        self._threads: list[threading.Thread] = []
        self._alone_until = math.inf
        self._ahead = max(2 * len(lanes), min(_MOST_AHEAD, _BYTES_AHEAD // max(item_bytes, 1)))

    def __enter__(self) -> "Spread[_Lane]":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for _, future in self._pending:
            future.cancel()
        for _ in self._threads:
            self._queue.put(None)
        try:
            # After a verdict the runs that are under way end by themselves, each within its deadline.
            for thread in self._threads if isinstance(error, Exception | None) else ():
                thread.join()
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            self._crew.interruption = error
            for thread in self._threads:
                thread.join(_STOP_WAIT_S)

    def run(
        self,
        items: Iterable[_Item],
        job: Callable[[_Item, _Lane], _Result],
        take: Callable[[_Item, _Result], None],
    ) -> None:
        """`take` runs in this thread. Errors come in the items' order too, those of reading them included."""
        remaining = iter(items)
        for item in () if self._threads else remaining:
            take(item, job(item, self._own))
            self._alone_until = min(self._alone_until, time.monotonic() + ALONE_S)
            if len(self._lanes) > 1 and time.monotonic() >= self._alone_until:
                self._start()
                break
        if self._threads:
            for item, future in self._submitted(remaining, job):
                result = future.result()  # Each wait of the job has a deadline.
                with in_turn(self._crew):
                    take(item, result)

    def _submitted(
        self, items: Iterator[_Item], job: Callable[[_Item, _Lane], _Result]
    ) -> Iterator[tuple[_Item, Future[_Result]]]:
        unreadable = None
        try:
            for item in items:
                self._pending.append((item, future := Future[_Result]()))
                self._queue.put((partial(job, item), future))
                if len(self._pending) >= self._ahead or self._pending[0][1].done():
                    yield self._pending.popleft()
        except Exception as error:
            unreadable = error
        while self._pending:
            yield self._pending.popleft()
        if unreadable:
            raise unreadable

    def _start(self) -> None:
        for index, lane in enumerate(self._lanes):
            thread = threading.Thread(target=copy_context().run, args=(self._work, lane, index), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _work(self, lane: _Lane, index: int) -> None:
        with own_worker() if index else nullcontext():
            for job, future in iter(self._queue.get, None):
                if future.set_running_or_notify_cancel():
                    try:
                        with in_turn(self._crew):
                            future.set_result(job(lane))
                    except BaseException as error:
                        future.set_exception(error)
