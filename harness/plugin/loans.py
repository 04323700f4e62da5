"""Lets pytest-xdist's controller borrow a device for all its workers, wherever they run."""

from __future__ import annotations

import threading
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.lab.parcel import unpack_entry
from hilt.targets.lab.pool import loans

from .targets import ROSTER

if TYPE_CHECKING:
    from hilt.targets.lab.entries import SharedEntry

_CHANNEL = "loans"
_numbers = count()


@pytest.hookimpl(optionalhook=True, trylast=True)
def pytest_configure_node(node: Any) -> None:
    channel = node.workerinput["hilt"][_CHANNEL] = node.gateway.newchannel()
    answer = partial(_answer, node.config.stash[ROSTER].borrower, channel)
    # In a thread of its own, or the worker's reports would wait for `acquire` too.
    channel.setcallback(lambda request: threading.Thread(target=answer, args=request, daemon=True).start())


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if channel := getattr(config, "workerinput", {}).get("hilt", {}).pop(_CHANNEL, None):
        loans.ask_controller = partial(_ask, channel)


def _answer(borrower: loans.Borrower, channel: Any, number: int, plain: Any) -> None:
    entry: Any = unpack_entry(*plain)
    try:
        reply = number, borrower.answer_for(entry), ""
    except (DeviceError, OSError) as error:
        reply = number, "", str(error)
    if not channel.isclosed():
        channel.send(reply)


def _ask(channel: Any, entry: SharedEntry, timeout_s: float) -> str:
    """The answer to an earlier request may come first, if a test's time limit has cut that one short."""
    try:
        channel.send((asked := next(_numbers), entry.plain()))
        while (reply := channel.receive(timeout_s))[0] != asked:
            pass
    except (OSError, EOFError) as error:
        raise DeviceError(f"pytest-xdist's controller does not answer: {error}") from None
    _, answer, problem = reply
    if problem:
        raise DeviceError(problem)
    return str(answer)
