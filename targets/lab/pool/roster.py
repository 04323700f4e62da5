"""What one process has learnt about the lab's devices. The plugin loads this file: no heavy imports."""

from __future__ import annotations

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from .loans import Borrower

if TYPE_CHECKING:
    from .lease import Ticket


@dataclass(frozen=True)
class Incident:
    """Its fields are plain, so that pytest-xdist can carry them."""

    kind: Literal["retried", "unhealthy", "quarantined", "returned", "reset", "timeout"]
    device: str
    reason: str

    def __str__(self) -> str:
        what = {
            "retried": "retried after a fault on {}",
            "unhealthy": "{} failed its health check",
            "quarantined": "{} is quarantined",
            "returned": "{} is back",
            "reset": "{} was reset during an inference",
            "timeout": "the test's time ran out on {}",
        }
        return f"{what[self.kind].format(self.device)}: {self.reason}"


@dataclass
class Outage:
    """From a device's first failed health check to the next that it passes. Times are monotonic."""

    began: float
    rest_ends: float = 0.0
    """When it is due for another check."""

    strikes: int = 0
    """In how many runs of a program it was unhealthy."""

    quarantine: str = ""
    """Why, if it is."""

    notice: Ticket | None = None
    """Shows the quarantine to `hilt devices`."""


@dataclass(frozen=True)
class News:
    """What a worker tells the others of its run. Its fields are plain, and its times relative."""

    kind: Literal["works", "down", "returned"]
    device: str
    machine: str
    """Where the name means that device. Empty for everywhere."""

    down_s: float = 0.0
    rest_s: float = 0.0
    quarantine: str = ""


@dataclass
class Roster:
    """It outlasts the engines of single tests. Whoever makes one closes it."""

    run: str = field(default_factory=lambda: os.urandom(8).hex())
    """The same for all workers of a run."""

    seat: int = 0
    """This worker's number, so that workers start on different devices."""

    purpose: str = ""
    """What those who wait are told, such as the test's name."""

    awaits_first_contact: bool = False
    """Whether a device that has not worked yet is waited for. A command's user would rather be told."""

    last_used: str = ""
    worked: set[str] = field(default_factory=set)
    """The devices that have, for any worker."""

    outages: dict[str, Outage] = field(default_factory=dict)
    down_since: dict[str, float] = field(default_factory=dict)
    """By device, as other workers have found."""

    tell: Callable[[News], None] = lambda news: None
    inbox: deque[tuple[float, News]] = field(default_factory=deque)
    """Each with the time when it was told. Another thread adds to it."""

    incidents: list[Incident] = field(default_factory=list)
    borrower: Borrower = field(default_factory=Borrower)

    def report(self, incident: Incident) -> None:
        self.incidents.append(incident)
        logging.getLogger("hilt").warning("hilt: %s", incident)

    def outage_of(self, device: str) -> Outage:
        """It begins now, unless this or another worker knows of it already."""
        return self.outages.setdefault(device, Outage(self.down_since.get(device, time.monotonic())))

    def end_outage(self, device: str) -> Outage | None:
        self.down_since.pop(device, None)
        if (outage := self.outages.pop(device, None)) and outage.notice:
            outage.notice.leave()
        return outage

    def catch_up(self) -> None:
        while self.inbox:
            try:
                told, news = self.inbox.popleft()
            except IndexError:  # another lane has taken it
                return
            if news.kind == "down":
                self._hear_of_outage(told, news)
                continue
            self.worked.add(news.device)
            self.down_since.pop(news.device, None)
            # That it works for another worker does not end an outage which that one never saw.
            if news.kind == "returned":
                self.end_outage(news.device)

    def close(self) -> None:
        with closing(self.borrower):
            for device in list(self.outages):
                self.end_outage(device)

    def _hear_of_outage(self, told: float, news: News) -> None:
        began = self.down_since[news.device] = told - news.down_s
        if news.quarantine or news.device in self.outages:
            outage = self.outage_of(news.device)
            outage.began = min(outage.began, began)
            if news.quarantine:
                outage.quarantine, outage.rest_ends = news.quarantine, told + news.rest_s
