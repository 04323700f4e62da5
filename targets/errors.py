"""Errors of devices and their tools. The plugin loads this file, so it imports nothing heavy."""

from dataclasses import dataclass

from hilt.passes.base.errors import ConfigError, HiltError, Refusal

_BLAMED = "_hilt_lab_fault"


class DeviceError(HiltError):
    """The lab's fault, not the model's: a device that is missing, broken or silent."""


class ProgramFault(DeviceError):
    """The device took a program, and faulted or hung while it ran it."""


class UnusablePlatform(ConfigError):
    """Its package is broken, which must stop only the runs that ask for it."""


@dataclass(frozen=True)
class Shortage(Refusal):
    """Of a segment that does not fit one of the device's memories."""

    needed_bytes: int


def blame_lab(interruption: BaseException, reason: str) -> None:
    """Marks the exception of a caller's time limit. It keeps its type, so that no handler swallows it."""
    vars(interruption)[_BLAMED] = reason


def lab_fault_behind(error: BaseException) -> DeviceError | None:
    reason = vars(error).get(_BLAMED)
    return DeviceError(f"{error}\n  {reason}") if reason else None
