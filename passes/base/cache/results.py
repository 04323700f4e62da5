"""Takes a result from the cache, or else makes it and leaves it there."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar, cast

from ..worker import files_loaded
from . import environment
from .encoding import decode, digest, encode
from .settings import is_off
from .store import Store, open_store

_Result = TypeVar("_Result")

_store: ContextVar[Store | None] = ContextVar("store", default=None)
_watching_warnings = threading.Lock()
_seen_current: set[tuple[int, str]] = set()


@dataclass(frozen=True)
class Step:
    """Work whose result follows from its arguments."""

    name: str
    tools: Sequence[str]
    """The packages that do it."""

    classes: Sequence[type] = ()
    """The dataclasses that its result is made of."""


@contextmanager
def caching() -> Iterator[None]:
    """Only work inside this block meets the cache, so triage and replay neither trust nor flood it."""
    token = _store.set(None if is_off() else open_store())
    try:
        yield
    finally:
        _store.reset(token)


def cached(step: Step, arguments: Callable[[], object], make: Callable[[], _Result]) -> _Result:
    """`arguments` gives all that `make` reads. It and the result are values that `encoding` takes."""
    store = _store.get()
    key = _key(step, arguments) if store else None
    if store is None or key is None:
        return make()
    if entry := store.get(key):
        with suppress(LookupError, TypeError, ValueError):
            return cast(_Result, decode(entry, step.classes))
    result, is_quiet = _watched(make)
    if is_quiet and _code_is_current():
        store.put(key, encode(result))
    return result


def _code_is_current() -> bool:
    """An edit reaches the running code only through an import, so a file is looked at once after that."""
    fresh = files_loaded() - _seen_current
    if fresh and environment.code_has_changed({file for _, file in fresh}):
        return False
    _seen_current.update(fresh)
    return True


def _key(step: Step, arguments: Callable[[], object]) -> str | None:
    try:
        tools = [environment.tool(package) for package in step.tools]
        return digest([step.name, environment.code(), environment.machine(), tools, arguments()])
    except (OSError, TypeError, ValueError):  # such as a malformed tensor, which the step will explain
        return None


def _watched(make: Callable[[], _Result]) -> tuple[_Result, bool]:
    """Also says whether it surely gave no warning. One that did is not kept, so that it warns each time."""
    if not _watching_warnings.acquire(blocking=False):  # the filters are shared by all threads
        return make(), False
    given: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True, action="always") as given:
            return make(), not given
    finally:
        _watching_warnings.release()
        for each in given:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
