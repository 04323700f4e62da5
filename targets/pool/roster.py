"""What one process has learnt about the lab's devices. The plugin loads this file: no heavy imports."""

from __future__ import annotations

import logging
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from .lease import Ticket


@dataclass(frozen=True)
class Incident:
    """Its fields are plain, so that pytest-xdist can carry them."""

    kind: Literal["retried", "unhealthy", "quarantined"]
    device: str
    reason: str

    def __str__(self) -> str:
        what = {
            "retried": "retried after a fault on {}",
            "unhealthy": "{} failed its health check",
            "quarantined": "{} is quarantined",
        }
        return f"{what[self.kind].format(self.device)}: {self.reason}"


@dataclass
class Roster:
    """It outlasts the engines of single tests. Whoever makes one closes it."""

    run: str = field(default_factory=lambda: os.urandom(8).hex())
    """The same for all workers of a run."""

    seat: int = 0
    """This worker's number, so that workers start on different devices."""

    purpose: str = ""
    """What those who wait are told, such as the test's name."""

    last_used: str = ""
    strikes: Counter[str] = field(default_factory=Counter)
    """By device, in how many runs of a program in a row it was unhealthy."""

    quarantined: dict[str, str] = field(default_factory=dict)
    """By device, why."""

    notices: list[Ticket] = field(default_factory=list)
    """They tell other workers of a quarantine."""

    incidents: list[Incident] = field(default_factory=list)

    def report(self, incident: Incident) -> None:
        self.incidents.append(incident)
        logging.getLogger("hilt").warning("hilt: %s", incident)

    def close(self) -> None:
        while self.notices:
            self.notices.pop().leave()
