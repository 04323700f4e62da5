"""How a check fails or warns. The plugin loads this file, so it imports nothing heavy."""

from collections.abc import Iterator
from contextlib import contextmanager

from hilt.passes.errors import HiltError, UnsupportedModel


class Mismatch(HiltError, AssertionError):
    """The device's outputs are not what the model says. The message says where, and whose fault it is."""


class WeakCheckWarning(UserWarning):
    """A check passed on an output that would hide most faults, such as a constant one."""


@contextmanager
def naming_target(target: str) -> Iterator[None]:
    """A frontend knows no target, so it refuses a model in the name of "hilt"."""
    try:
        yield
    except UnsupportedModel as error:
        if error.target != "hilt":
            raise
        raise UnsupportedModel(target, error.refusals, error.cure) from error.__cause__
