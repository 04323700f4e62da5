"""One device of a pool: its health checks, and the course of its outages."""

import math
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

from hilt.passes.base.errors import ConfigError
from hilt.targets.engine import Connections, DeviceSpec, Execution
from hilt.targets.errors import DeviceError

from ..entries import SharedEntry
from .lease import Queue
from .roster import Incident, News, Outage, Roster

STRIKES = 3
OUTAGE_S = 300.0
"""It outlasts the reboot of a lab host."""

FIRST_CONTACT_S = 10.0
"""For a device that has never worked, which is more often unplugged or misnamed than rebooting."""

_VARIABLE = "HILT_OUTAGE_TIMEOUT"
_REST_S = 10.0
_REST_PER_CHECK = 10
"""A device that is slow to fail rests longer, so that its checks take a small part of the run."""


class Member:
    def __init__(self, spec: DeviceSpec, connections: Connections, roster: Roster) -> None:
        self.spec, self.label, self._roster = spec, spec.label, roster
        entry = spec.entry
        self._timeout_s = entry.outage_timeout if entry else None
        if self._timeout_s is None:
            self._timeout_s = _timeout_of_environment()
        self._machine = "" if getattr(entry, "ssh", None) else socket.gethostname()
        self.engine = self._examiner = spec.create(connections)
        self.room = threading.Semaphore(len(self.engine.lanes()))
        if entry and (quick := entry.for_health_check()) is not entry:
            self._examiner = replace(spec, entry=quick).create(connections)

    @property
    def queue(self) -> Queue | None:
        return Queue(self.label, self.spec.entry) if isinstance(self.spec.entry, SharedEntry) else None

    @property
    def layout(self) -> object:
        """Members with the same one get the same compiled program."""
        return self.engine.layout

    @property
    def outage(self) -> Outage | None:
        return self._roster.outages.get(self.label)

    @property
    def quarantine(self) -> str:
        return self.outage.quarantine if self.outage else ""

    @property
    def is_resting(self) -> bool:
        return self.outage is not None and time.monotonic() < self.outage.rest_ends

    @property
    def patience_s(self) -> float:
        """How long into an outage it is waited for."""
        has_worked = self.label in self._roster.worked
        if not (has_worked or self._roster.awaits_first_contact):
            return 0
        if self._timeout_s is not None:
            return self._timeout_s
        return OUTAGE_S if has_worked else FIRST_CONTACT_S

    @property
    def wait_left_s(self) -> float:
        return max(self.outage.began + self.patience_s - time.monotonic(), 0) if self.outage else 0

    def examine(self, struck: set[str]) -> DeviceError | None:
        """Reset the device, and say what is wrong with it then."""
        from .health import check_health, prepare_check

        with suppress(DeviceError):  # the check meets it again
            prepare_check(self._examiner)
        began = time.monotonic()
        try:
            self.engine.release()
            self.note_resets(check_health(self._examiner))
        except DeviceError as error:
            self.note_failure(error, time.monotonic() - began, struck, is_reachable=True)
            return error
        self.note_success()
        return None

    def note_resets(self, execution: Execution) -> None:
        if count := execution.resets:
            times = "once" if count == 1 else f"{count} times"
            self._roster.report(Incident("reset", self.label, f"it started over {times}"))

    def note_success(self) -> None:
        roster, label = self._roster, self.label
        is_news = label not in roster.worked or label in roster.down_since
        roster.worked.add(label)
        if outage := roster.end_outage(label):
            reason = f"it passed its health check, {time.monotonic() - outage.began:.0f} s after it failed"
            roster.report(Incident("returned", label, reason))
        if outage or is_news:
            roster.tell(News("returned" if outage else "works", label, self._machine))

    def note_hang(self, took_s: float, struck: set[str]) -> None:
        """Its work was cut off, so it gets a health check before its next program."""
        if self.outage:
            self.note_failure(DeviceError("it did not finish before the test's time ran out"), took_s, struck)
        else:
            self._rest(took_s)

    def note_failure(
        self, error: DeviceError, took_s: float, struck: set[str], *, is_reachable: bool = False
    ) -> None:
        """`struck` holds the devices that have had their one strike in this run of a program."""
        roster, label = self._roster, self.label
        roster.catch_up()
        outage, is_strike = self._rest(took_s), label not in struck
        struck.add(label)
        outage.strikes += is_strike
        if not outage.quarantine and (why := self._reason_to_give_up(outage)):
            outage.quarantine = f"{why}: {error}"
            roster.report(Incident("quarantined", label, outage.quarantine))
            if is_reachable and (queue := self.queue):
                with suppress(DeviceError):
                    outage.notice = queue.quarantine(roster.run, outage.quarantine)
        elif is_strike and not outage.quarantine:
            roster.report(Incident("unhealthy", label, str(error)))
        now, shared = time.monotonic(), outage.quarantine if self.queue else ""  # a simulator is one worker's
        roster.tell(News("down", label, self._machine, now - outage.began, outage.rest_ends - now, shared))

    def _rest(self, took_s: float) -> Outage:
        outage = self._roster.outage_of(self.label)
        outage.rest_ends = time.monotonic() + max(_REST_S, _REST_PER_CHECK * took_s)
        return outage

    def _reason_to_give_up(self, outage: Outage) -> str:
        if outage.strikes >= STRIKES:
            return f"{STRIKES} health checks in a row failed, the last with"
        if not self.patience_s or self.wait_left_s:
            return ""
        what = "it" if self.label in self._roster.worked else "it has not worked in this run, and"
        return f"{what} did not come back within {self.patience_s:g} s (`outage_timeout`)"


def _timeout_of_environment() -> float | None:
    if not (text := os.environ.get(_VARIABLE, "").strip()):
        return None
    seconds = math.nan
    with suppress(ValueError):
        seconds = float(text)
    if not 0 <= seconds <= 86_400:
        raise ConfigError(f"{_VARIABLE} is {text!r}; set it to seconds from 0 to 86400, or unset it")
    return seconds
