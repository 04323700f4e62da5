"""Does a job for each of many items in several lanes at once, and gives the results in the items' order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import copy_context
from queue import SimpleQueue
from typing import Generic, TypeVar

from hilt.passes.base.lanes import Crew, in_turn
from hilt.passes.base.worker import own_worker

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_AHEAD = 2
"""Items for each lane that may be read before their results are taken."""

_STOP_WAIT_S = 10.0


class Spread(Generic[_Item, _Result]):
    """A context manager. Its lanes have ended when it does, and so have their leases and workers."""

    def __init__(self, jobs: Sequence[Callable[[_Item], _Result]]) -> None:
        """Each lane has its own way to do the job."""
        self._crew, self._pending = Crew(), deque[Future[_Result]]()
        self._queue = SimpleQueue[tuple[_Item, Future[_Result]] | None]()
        self._threads = [
            threading.Thread(target=copy_context().run, args=(self._work, job, index), daemon=True)
            for index, job in enumerate(jobs)
        ]

    def __enter__(self) -> "Spread[_Item, _Result]":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for future in self._pending:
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

    def run(self, items: Iterable[_Item], take: Callable[[_Item, _Result], None]) -> None:
        """Errors come in that order too, the items' own among them."""
        waiting, remaining = deque[_Item](), iter(items)
        unreadable: Exception | None = None
        while True:
            while not unreadable and len(waiting) < _AHEAD * len(self._threads):
                try:
                    waiting.append(next(remaining))
                except Exception as error:
                    unreadable = error
                else:
                    self._pending.append(Future())
                    self._queue.put((waiting[-1], self._pending[-1]))
            if not waiting:
                break
            result = self._pending.popleft().result()  # Each wait of the job has a deadline.
            with self._crew.turn:
                take(waiting.popleft(), result)
        if not isinstance(unreadable, StopIteration | None):
            raise unreadable

    def _work(self, job: Callable[[_Item], _Result], index: int) -> None:
        with own_worker() if index else nullcontext():
            for item, future in iter(self._queue.get, None):
                if future.set_running_or_notify_cancel():
                    try:
                        with in_turn(self._crew):
                            future.set_result(job(item))
                    except BaseException as error:
                        future.set_exception(error)
