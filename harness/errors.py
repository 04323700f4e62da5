"""How a check fails or warns. The plugin loads this file, so it imports nothing heavy."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hilt.passes.base.errors import HiltError, InputError, UnsupportedModel

from .text import printable

if TYPE_CHECKING:
    from .triage.failure import Failure


class Mismatch(HiltError, AssertionError):
    """The device's outputs are not what the model says. The message says where, and whose fault it is."""

    _failure: Failure | None = None

    def save_bundle(self, path: str | os.PathLike[str]) -> None:
        """Write the zip that `hilt replay` runs again, and make its folder if need be."""
        from .replay.files import replaceable
        from .replay.write import write_bundle

        if self._failure is None:
            raise InputError(
                "only a mismatch that `check` or `evaluate` raised has a bundle; check the model instead"
            )
        write_bundle(replaceable(path), self._failure, str(self))


def mismatch(message: str, failure: Failure) -> Mismatch:
    error = Mismatch(message)
    error._failure = failure
    return error


def failure_of(error: BaseException) -> Failure | None:
    """What is known of a mismatch that `check` or `evaluate` raised."""
    return error._failure if isinstance(error, Mismatch) else None


class Regression(HiltError, AssertionError):
    """A test's checks passed, with figures that are worse than its baseline. The message has both."""


class WeakCheckWarning(UserWarning):
    """A check passed on an output that would hide most faults, such as a constant one."""

    def __str__(self) -> str:
        return printable(super().__str__())


def warn_of_weakness(text: str) -> None:
    """At the first frame that is not the harness's own."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") in (__package__, f"{__package__}.evaluate"):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, WeakCheckWarning, stacklevel=level)


@contextmanager
def naming_target(target: str) -> Iterator[None]:
    """A frontend knows no target, so it refuses a model in the name of "hilt"."""
    try:
        yield
    except UnsupportedModel as error:
        if error.target != "hilt":
            raise
        raise UnsupportedModel(target, error.refusals, error.cure) from error.__cause__
