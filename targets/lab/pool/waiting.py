"""Waiting for the first of several devices."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from hilt.passes.base.lanes import pause
from hilt.targets.errors import DeviceError

from ..entries import SharedEntry
from .lease import Queue, Ticket
from .loans import Borrower

_POLL_S = (0.005, 0.1)
_NOTICE_S = 5.0
_JOINS = 3

_log = logging.getLogger("hilt")


class Unreachable(DeviceError):
    def __init__(self, device: str, error: DeviceError, took_s: float) -> None:
        super().__init__(str(error))
        self.device, self.took_s = device, took_s


class AllBusy(DeviceError):
    """No device's fault."""


@contextmanager
def first_free(
    devices: Sequence[tuple[str, object]], purpose: str, borrower: Borrower | None = None
) -> Iterator[tuple[str, Ticket | None]]:
    """Of these names with their entries, the first to become free. One that is not shared is so at once.

    This stands in all their queues, and leaves the others on reaching the head of one. So it is overtaken in
    none, unless it is suspended, and never holds one device while it waits for another. Without a `borrower`,
    a device that is lent by another system is borrowed for this use alone.
    """
    tickets: dict[str, Ticket] = {}
    own = Borrower()
    try:
        device = _wait(devices, purpose, tickets, borrower or own)
        for other in [name for name in tickets if name != device]:
            tickets[other].leave()
            del tickets[other]
        if ticket := tickets.get(device):
            with ticket.in_use():
                yield device, ticket
        else:
            yield device, None
    finally:
        with closing(own):
            for ticket in tickets.values():
                ticket.leave()


def _wait(
    devices: Sequence[tuple[str, object]], purpose: str, tickets: dict[str, Ticket], borrower: Borrower
) -> str:
    began, has_told, patience_s = time.monotonic(), False, 0.0
    while True:
        holders = []
        for device, entry in devices:
            if not isinstance(entry, SharedEntry):
                return device
            asked = time.monotonic()
            try:
                borrower.borrow(device, entry)
                if not (ahead := _claim(device, entry, purpose, tickets)):
                    return device
            except DeviceError as error:
                raise Unreachable(device, error, time.monotonic() - asked) from error
            more = f", with {len(ahead) - 1} more waiting ahead" if ahead[1:] else ""
            holders.append(f"\n  {device} is held by {ahead[0]}{more}")
            patience_s = max(patience_s, entry.lease_timeout)
        waited_s = time.monotonic() - began
        if waited_s >= patience_s:
            raise AllBusy(
                f"every device stayed busy for {patience_s:g} s:{''.join(holders)}\n"
                "End a holder, or raise `lease_timeout` in the lab file."
            )
        if waited_s >= _NOTICE_S and not has_told:
            has_told = True
            _log.warning("hilt: waiting up to %g s for a device:%s", patience_s, "".join(holders))
        pause(min(max(_POLL_S[0], waited_s / 20), _POLL_S[1]))


def _claim(device: str, entry: SharedEntry, purpose: str, tickets: dict[str, Ticket]) -> list[str]:
    """Those who are ahead. A waiter that has lost its place goes to the end of the queue."""
    for _ in range(_JOINS):
        if device not in tickets:
            tickets[device] = Queue(device, entry).join(purpose)
        ahead = tickets[device].claim()
        # A process that resumes may read a grant from a connection that has ended since.
        if ahead or (ahead is not None and tickets[device].is_held()):
            return ahead
        tickets.pop(device).leave()
    raise DeviceError(f"{device} cannot be leased: its place in the queue was lost again and again")
