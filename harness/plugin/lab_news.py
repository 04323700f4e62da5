"""Passes what one pytest-xdist worker learns of a device on to the others, so that an outage is paid once.

It goes through the controller: a lab host that is down can carry no news, and workers may share no disk.
"""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import pytest

from hilt.targets.lab.pool.roster import News, Roster

from .targets import ROSTER

_CHANNEL = "news"


class _Relay:
    """In the controller, where each worker's messages arrive in a thread of their own."""

    def __init__(self) -> None:
        self._channels: list[Any] = []
        self._told: dict[tuple[str, ...], tuple[float, dict[str, Any]]] = {}
        """For workers that start later: the last of each kind for each device, in order."""

        self._lock = threading.Lock()

    def open(self, gateway: Any) -> Any:
        """A worker's channel. The worker speaks first, as what came before it listens would be lost."""
        channel = gateway.newchannel()
        channel.setcallback(lambda fields: self._pass_on(fields, channel) if fields else self._admit(channel))
        return channel

    def _admit(self, channel: Any) -> None:
        with self._lock:
            self._channels.append(channel)
            for told, fields in self._told.values():
                _send(channel, (time.monotonic() - told, fields))

    def _pass_on(self, fields: dict[str, Any], source: Any) -> None:
        key = fields["kind"], fields["device"], fields["machine"]
        with self._lock:
            self._told.pop(key, None)
            self._told[key] = time.monotonic(), fields
            for channel in self._channels:
                if channel is not source:
                    _send(channel, (0.0, fields))


_RELAY = pytest.StashKey[_Relay]()


@pytest.hookimpl(optionalhook=True, trylast=True)
def pytest_configure_node(node: Any) -> None:
    parcel = node.workerinput["hilt"]
    if parcel["targets"]:  # the default target has no device
        parcel[_CHANNEL] = node.config.stash.setdefault(_RELAY, _Relay()).open(node.gateway)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if channel := getattr(config, "workerinput", {}).get("hilt", {}).pop(_CHANNEL, None):
        _listen(channel, config.stash[ROSTER])


def _listen(channel: Any, roster: Roster) -> None:
    def hear(message: tuple[float, dict[str, Any]]) -> None:
        age_s, fields = message
        if fields["machine"] in ("", socket.gethostname()):
            roster.inbox.append((time.monotonic() - age_s, News(**fields)))

    roster.tell = lambda news: _send(channel, asdict(news))
    channel.setcallback(hear)
    _send(channel, None)


def _send(channel: Any, message: object) -> None:
    with suppress(OSError, ValueError):  # its other end is gone
        channel.send(message)
