"""Errors of devices and their tools. The plugin loads this file, so it imports nothing heavy."""

from hilt.passes.errors import HiltError


class DeviceError(HiltError):
    """The lab's fault, not the model's: a device that is missing, broken or silent."""


class ProgramFault(DeviceError):
    """The device took a program, and faulted or hung while it ran it."""


class ToolError(HiltError):
    """A compiler or reference model crashed, hung or contradicted itself. The message has its log."""
