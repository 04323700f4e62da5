"""How long a board is given for each step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    key_s: float = 0.1
    """Between characters for the MCC. An MPS3's drops those that come within about 50 ms."""

    prompt_s: float = 0.5
    """For an idle MCC to answer a carriage return."""

    quiet_s: float = 6.0
    """The silence that rules out a boot, which a key would cancel. An MPS4 says nothing for up to 5 s."""

    greet_s: float = 3.0
    usb_s: float = 30.0
    """For a port or the drive to appear."""

    boot_s: float = 180.0
    """An MPS4 takes up to a minute."""

    command_s: float = 300.0
    """For the lab file's commands."""

    rest_s: float = 600.0
    """How long a board that could not be revived twice is only greeted. Each attempt takes minutes."""
