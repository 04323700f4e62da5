"""How a check fails or warns. The plugin loads this file, so it imports nothing heavy."""

from hilt.passes.errors import HiltError


class Mismatch(HiltError, AssertionError):
    """The device's outputs are not what the model says. The message says where, and whose fault it is."""


class WeakCheckWarning(UserWarning):
    """A check passed on an output that would hide most faults, such as a constant one."""
