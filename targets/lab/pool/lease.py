"""One device's queue, on the machine that the device is plugged into."""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from getpass import getuser
from typing import Any

from hilt.targets.errors import DeviceError

from ..entries import SharedEntry
from ..remote.session import agent_for

_CALL_S = 30.0
_QUARANTINE = "quarantine of "

_in_use: ContextVar["Ticket | None"] = ContextVar("ticket", default=None)


class Queue:
    def __init__(self, label: str, entry: SharedEntry) -> None:
        self.label, self._entry, self._redactor = label, entry, entry.redactor
        self._agent = agent_for(entry.ssh, entry.python) if entry.ssh else None

    @property
    def connection(self) -> int | None:
        """Tickets last only as long as this stays the same."""
        return self._agent.generation if self._agent and self._agent.is_connected else None

    def join(self, purpose: str) -> "Ticket":
        names = self._names()
        return Ticket(self, names, self.call("join", names, _introduction(purpose)))

    def users(self) -> list[str]:
        """The holder, and then those who wait."""
        return _described(self.call("queue", self._names()))

    def quarantine(self, run: str, reason: str) -> "Ticket":
        """For `hilt devices` to show, as long as the ticket is kept."""
        names = [_QUARANTINE + name for name in self._names()]
        return Ticket(self, names, self.call("join", names, f"{run} {reason}", False))

    def quarantines(self) -> dict[str, str]:
        """The reason of each run that has given the device up."""
        notes = self.call("queue", [_QUARANTINE + name for name in self._names()])
        return dict(note.partition(" ")[::2] for note, _ in notes)

    def call(self, function: str, *arguments: object) -> Any:
        with self._redactor:
            return self._call(function, *arguments)

    def _call(self, function: str, *arguments: object) -> Any:
        try:
            if self._agent:
                return self._agent.call(f"leases.{function}", *arguments, timeout_s=_CALL_S)
            from ..remote.agent import leases  # in this process, whose end then frees the device at once

            return getattr(leases, function)(*arguments)
        except (OSError, DeviceError) as error:
            raise DeviceError(f"{self.label} cannot be leased: {error}") from error

    def _names(self) -> list[str]:
        if (port := self._entry.port) is None:
            return [self._entry.lease_name]
        with self._redactor:
            names: list[str] = self._call("names_of_port", port)
        # Every user can read a ticket, so a port that comes from a variable goes by its digests alone.
        digests = [hashlib.sha256(os.fsencode(name)).hexdigest() for name in names]
        return digests + names if self._redactor(port) == port else digests


class Ticket:
    """A place in a queue. The first is the lease."""

    def __init__(self, queue: Queue, names: list[str], file: str) -> None:
        self._queue, self._names, self._file = queue, names, file
        self._connection = queue.connection

    def claim(self) -> list[str] | None:
        """Those who are ahead. With none, this is now the lease.

        None if its place is lost, as it is when it was not asked for seconds or its connection has ended.
        """
        if self._queue.connection != self._connection:
            return None
        try:
            ahead = self._queue.call("claim", self._names, self._file)
        except DeviceError:
            if self._queue.connection == self._connection:
                raise
            return None
        return None if ahead is None else _described(ahead)

    def is_held(self) -> bool:
        with suppress(DeviceError):
            return self._queue.connection == self._connection and bool(self._queue.call("holds", self._file))
        return False

    def confirm(self) -> None:
        if not self.is_held():
            raise DeviceError(f"the lease on {self._queue.label} was lost with the connection to its host")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    def leave(self) -> None:
        # The host drops the tickets of a connection that has failed.
        if self._queue.connection == self._connection:
            with suppress(DeviceError):
                self._queue.call("leave", self._file)


def confirm_lease() -> None:
    """A connection is made anew after a failure, but without its lease. The device may be another's."""
    if ticket := _in_use.get():
        ticket.confirm()


def _introduction(purpose: str) -> str:
    try:
        user = getuser()
    except (KeyError, OSError):  # as in a container
        user = f"user {os.getuid()}"
    return f"{user}@{socket.gethostname()}, process {os.getpid()}" + (f", {purpose}" if purpose else "")


def _described(tickets: list[tuple[str, float]]) -> list[str]:
    return [f"{note} (asked {max(age_s, 0):.0f} s ago)" for note, age_s in tickets]
